"""What the coordinator counts."""

from dataclasses import dataclass, field

from ray_efttsa.core.packing import unpack


@dataclass(frozen=True)
class Traffic:
    """Bytes of encoded messages, heads included. Snapshots and transport framing are left out."""

    up: int  # updates, from agents
    down: int  # tasks, to agents
    probes: int  # both ways

    @property
    def total(self) -> int:
        return self.up + self.down + self.probes


@dataclass
class Meters:
    """Totals since the start of the run."""

    updates: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_probes: int = 0
    probe_calls: int = 0
    back_offs: int = 0
    waiting: float = 0.0  # agent-seconds spent held back
    f_squares: float = 0.0  # the peaks since the divergence watch last looked
    g_squares: float = 0.0
    alpha_mass: float = 0.0  # Σα and Σβ of the steps taken
    beta_mass: float = 0.0
    staleness: list[int] = field(default_factory=list)
    notes: dict[int, bytes] = field(default_factory=dict)  # the latest of each agent
    moments: dict[int, list[float]] = field(default_factory=dict)  # likewise, where observed

    def count_staleness(self, staleness: int, updates: int) -> None:
        if staleness >= len(self.staleness):
            self.staleness += [0] * (staleness + 1 - len(self.staleness))
        self.staleness[staleness] += updates

    def latest_moments(self, agent: int, moments: tuple[float, ...]) -> list[list[float]]:
        """Every agent's, so that no step size depends on whose update came last."""
        self.moments[agent] = list(moments)
        return list(self.moments.values())

    def mean_notes(self) -> dict[str, float]:
        columns: dict[str, list[float]] = {}
        for _, notes in sorted(self.notes.items()):
            for name, value in unpack(notes).items():
                columns.setdefault(name, []).append(value)
        return {name: sum(values) / len(values) for name, values in columns.items()}
