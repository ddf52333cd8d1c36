"""Where the driver keeps symbolic sizes, and when it works them out."""

from __future__ import annotations

from collections.abc import Iterable

from dy2st_core.ir.extents import Atom, Extent, Formula, Size, atoms_of


class SizeTable:
    """Each symbol, formula and product that is asked for has a slot in the frame's `sizes`.

    A formula is worked out whenever the last of its symbols is set. One that overflows is
    DY_NO_SIZE, as is all that follows from it.
    """

    def __init__(self) -> None:
        self.slots: dict[Atom | Extent, int] = {}
        self._definitions: list[tuple[frozenset[Atom], str]] = []  # operands first
        self._set_at: dict[Atom, int] = {}

    def atom(self, atom: Atom) -> str:
        if atom not in self.slots:
            if atom.formula is Formula.SYMBOL:
                self.slots[atom] = len(self.slots)
            else:
                self._define(atom, atom.formula.name.lower(), [*map(self.checked, atom.operands)])
        return f"sizes[{self.slots[atom]}]"

    def checked(self, size: Size) -> str:
        """Any size, by multiplications that notice an overflow."""
        if not isinstance(size, Extent):
            return str(size) if abs(size) < 2**63 else "DY_NO_SIZE"
        if size.coefficient == 1 and len(size.atoms) == 1:
            return self.atom(size.atoms[0])
        if size not in self.slots:
            coefficient = [self.checked(size.coefficient)] * (size.coefficient != 1)
            self._define(size, "product", [*map(self.atom, size.atoms), *coefficient])
        return f"sizes[{self.slots[size]}]"

    def keep(self, *sizes: object) -> None:
        """Python will read these."""
        for atom in atoms_of(sizes):
            self.atom(atom)

    def _define(self, key: Atom | Extent, function: str, operands: list[str]) -> None:
        text, *others = operands
        for other in others or ["0"]:
            text = f"dy2st_size_{function}({text}, {other})"
        slot = self.slots[key] = len(self.slots)
        atoms = [key] if isinstance(key, Atom) else key.atoms
        symbols = frozenset().union(*(atom.symbols for atom in atoms))
        self._definitions.append((symbols, f"sizes[{slot}] = {text};"))

    def after_setting(self, symbols: Iterable[Atom]) -> str:
        """A statement that brings formulas up to date. `macros` defines it."""
        symbols = list(symbols)
        if not symbols:
            return ""
        group = self._set_at.get(symbols[0], len(set(self._set_at.values())))
        self._set_at.update(dict.fromkeys(symbols, group))
        return f"DY_SIZES_{group};"

    def macros(self) -> str:
        groups: dict[int, list[str]] = {group: [] for group in sorted(self._set_at.values())}
        for symbols, text in self._definitions:
            groups[max(self._set_at[symbol] for symbol in symbols)].append(text)
        return "".join(
            " \\\n  ".join([f"#define DY_SIZES_{group}", *lines]) + "\n"
            for group, lines in groups.items()
        )
