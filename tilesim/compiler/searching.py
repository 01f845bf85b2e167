from tilesim.strategies import fixed


def searched(schedule, planner, search):
    return fixed.place(schedule, planner, "unwind")
