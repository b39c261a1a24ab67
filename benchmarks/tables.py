"""Markdown tables, printed a row at a time."""


def header(*names):
    print()
    row(*names)
    print("|---|" + "--:|" * (len(names) - 1), flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
