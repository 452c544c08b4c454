"""Counts the instructions of a kernel's main loops in its SASS."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import networkx as nx
import triton

# One assembler for both sides of a comparison.
TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
# A usual step skips none of these: products, copies by TMA, and moves to and from tensor memory.
WORK = {"HMMA", "UTCHMMA", "UTCBAR", "UTMALDG", "LDTM", "STTM"}


def control_flow(module, target, entry):
    """A node for each instruction, in their order."""
    cubin = f"{module}.cubin"
    subprocess.run([TOOLS / "ptxas-blackwell", "-arch", target, "-e", entry, module, "-o", cubin], check=True)
    listing = subprocess.check_output([TOOLS / "nvdisasm", "-c", cubin], text=True)
    lines, labels = [], {}
    for label, line in re.findall(r"^(\.L_x_\d+):|^\s*/\*[0-9a-f]+\*/\s+(.*);", listing, re.MULTILINE):
        labels.setdefault(label, len(lines)) if label else lines.append(line)
    graph = nx.DiGraph()
    for index, line in enumerate(lines):
        guard, name, rest = re.match(r"(@\S+ )?(\w+)(.*)", line).groups()
        graph.add_node(index, name=name)
        if name in ("BRA", "BRX"):
            graph.add_edges_from((index, labels[label]) for label in re.findall(r"\.L_x_\d+", rest))
        always = not guard and not re.search(r"\bU?[PR]\d", rest)
        if name != "BRX" and not (always and name in ("BRA", "EXIT")):
            graph.add_edge(index, index + 1)
    return graph.subgraph(nx.descendants(graph, 0) | {0})


def loop_steps(module, target, entry):
    """For each loop, the instructions of the shortest step that does the most `WORK`."""
    graph = control_flow(module, target, entry)
    names = nx.get_node_attributes(graph, "name")
    dominators = nx.DiGraph((up, down) for down, up in nx.immediate_dominators(graph, 0).items())
    back = [(end, head) for end, head in graph.edges if head <= end and nx.has_path(dominators, head, end)]
    forward = nx.restricted_view(graph, [], back)
    steps = []
    for end, head in back:
        path = nx.bellman_ford_path(forward, head, end, lambda _, to, __: -1000 if names[to] in WORK else 1)
        steps.append(Counter(names[index] for index in path))
    return steps


def per_step(module, target, entry, roles):
    """What all waves run for one step. A role is a number of waves, and the instructions that mark its main loop."""
    steps = loop_steps(module, target, entry)
    return sum(waves * min(step.total() for step in steps if step >= Counter(marks)) for waves, marks in roles)
