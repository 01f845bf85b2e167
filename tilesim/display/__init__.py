"""The words, colours and tables that the terminal, the pages and notebooks share."""
