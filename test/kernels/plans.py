"""What makes a compiled kernel fast, read from its IR with no GPU."""

import re

TILE_WORK = re.compile(r"f32\[\w+, \w+\] in registers .*? = (?!if|loop|await|broadcast)(\w+) (?!.*(?:cold|unlikely))")


def first_variant(device, source, defines):
    flags = [f"-D{name}={str(value).lower()}" for name, value in defines.items()]
    device.call(device.path_of(source), "--emit", "ir", *flags)
    return device.output.partition("\n}")[0]


def plan_of(ir):
    """Its tile sizes, its team, its rings, and the instructions of its products and transfers."""
    team = re.search(r"^  team (.*?) ?clusters", ir, re.MULTILINE)[1]
    tensors = re.findall(
        r"(copy_in|copy_out|load|store|atomic) .*?param\((\w+)\)( method\(\w+\))?(?:.*?( vector\(\d+\)))?", ir
    )
    return {
        "symbols": " ".join(f"{name}={value}" for name, value in re.findall(r"tune (\w+) domain\((\d+)\)", ir)),
        "team": re.sub(r" ?(tile_|producer_)?registers\(\d+\)| shared_bytes\(\d+\)", "", team),
        "rings": " ".join(
            sorted(depth or "1" for depth in re.findall(r"^  channel \d+ (?:depth\((\d+))?", ir, re.MULTILINE))
        ),
        "products": ", ".join(sorted({" ".join(each) for each in re.findall(r"family\((\w+)\) shape\((.*?)\)", ir)})),
        "overlaps": "in_flight(" in ir or " = fragments " in ir,
        "transfers": ", ".join(sorted({f"{kind} {name}{method}{vector}" for kind, name, method, vector in tensors})),
    }


def tile_work(ir):
    """How many operations on matrices of `f32` the threads do, on the usual path."""
    return len(TILE_WORK.findall(ir))
