from dataclasses import dataclass


@dataclass(frozen=True)
class Search:
    objective: str = "cycles"

    @property
    def name(self):
        return "search" if self.objective == "cycles" else "search-memory"
