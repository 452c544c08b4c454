import argparse
from pathlib import Path

parser = argparse.ArgumentParser("python -m tkw", description="Says where the parts of this TKW are.")
parser.add_argument("--cmake-dir", action="store_true", required=True, help="the folder to pass as -Dtkw_DIR")
parser.parse_args()

# A wheel has the libraries inside the package, and any other install has them beside `python/`.
package = Path(__file__).absolute().parent
folders = [prefix / "lib/cmake/tkw" for prefix in (package, package.parents[1]) if (prefix / "lib/cmake/tkw").is_dir()]
if not folders:
    parser.exit(1, "this TKW is not installed, so it has no CMake package\n")
print(folders[0])
