"""Infeasible control and network problems: the time to certify, compared with Clarabel's solve time.

    python benchmarks/no_optimum.py [--count 20]

Clarabel gets the matrices, and `solve` the problem and its data. The target is 5 times Clarabel's time
plus 20 ms.
"""

from statistics import median

import numpy as np
from harness import Table, make_parser, time_call
from maros_meszaros import prepare_clarabel
from scipy import linalg, sparse

import dualbench as db

CONTROL = db.parse("""
given     A[p, p], B[p, m], x0[p]
variables x[T + 1, p], u[T, m]
minimize  sum(norm(x[t+1])^2 + norm(u[t])^2 for t in 1..T)
subject to
  initial:  x[1] == x0
  dynamics: x[t+1] == A @ x[t] + B @ u[t]   for t in 1..T
  input:    -0.5 <= u[t] <= 0.5             for t in 1..T
  state:    -4 <= x[t] <= 4                 for t in 2..T+1
""")
POWER_FLOW = db.parse("""
given     N[n, m], susceptance[m], capacity[m], load[n], supply[n], cost[n] > 0
variables angle[n], flow[m], 0 <= power[n] <= supply
minimize  sum(cost[i] * power[i]^2 + power[i] for i in 1..n)
subject to
  reference: angle[1] == 0
  ohm:       flow[e] == susceptance[e] * sum(N[i, e] * angle[i] for i in 1..n)   for e in 1..m
  balance:   N @ flow == power - load
  line:      -capacity <= flow <= capacity
""")


def generate_control_data(rng, horizon):
    """Six masses on springs, with three actuators and a random initial state."""
    dynamics = np.zeros((15, 15))
    dynamics[:6, 6:12] = np.eye(6)
    dynamics[6:12, :6] = np.eye(6, k=1) + np.eye(6, k=-1) - 2 * np.eye(6)
    dynamics[6:12, 12:] = [[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 0], [0, 0, -1]]
    step = linalg.expm(dynamics / 2)
    return {"A": step[:12, :12], "B": step[:12, 12:], "x0": rng.uniform(-4, 4, 12), "T": horizon}


def generate_network_data(rng, bus_count):
    """A ring with chords, whose lines are often too weak for the load."""
    buses = np.arange(bus_count)
    tails = np.r_[buses, buses[::2]]
    heads = (tails + np.r_[np.ones(bus_count, int), rng.integers(2, 10, len(buses[::2]))]) % bus_count
    lines = np.arange(len(tails))
    N = sparse.csr_array((np.repeat([1.0, -1.0], len(lines)), (np.r_[tails, heads], np.r_[lines, lines])))
    return {
        "N": N,
        "susceptance": rng.uniform(5, 50, len(lines)),
        "capacity": rng.uniform(1, 3, len(lines)),
        "load": rng.uniform(0, 1.6, bus_count),
        "supply": 6.0 * (buses % 5 == 0),
        "cost": rng.uniform(0.1, 1, bus_count),
    }


FAMILIES = {
    "control, 20 steps": (CONTROL, generate_control_data, 20),
    "control, 100 steps": (CONTROL, generate_control_data, 100),
    "power flow, 30 buses": (POWER_FLOW, generate_network_data, 30),
    "power flow, 1,000 buses": (POWER_FLOW, generate_network_data, 1000),
}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=20, help="instances of each family")
    options = parser.parse_args()
    time_columns = "Median, ms:.0f", "Clarabel, ms:.1f", "Largest fraction of the target:.2f"
    table = Table("Family", "Infeasible", "Proved", *time_columns)
    for name, (problem, generate_data, size) in FAMILIES.items():
        rng, runs = np.random.default_rng(0), []
        for _ in range(options.count):
            seconds, _, result = time_call(db.solve, problem, generate_data(rng, size), max_calls=3)
            peer = time_call(prepare_clarabel(result.instance.qp, 60.0), max_calls=3)
            if peer.result[0] != "optimal" or result.status != "optimal":
                runs.append((result.status == "infeasible", 1e3 * seconds, 1e3 * peer.seconds))
        if runs:
            is_proved, times, peer_times = np.array(runs).T
            fraction = max(times / (5 * peer_times + 20))
            table.print_row(
                name, len(runs), int(is_proved.sum()), median(times), median(peer_times), fraction
            )


if __name__ == "__main__":
    main()
