"""Install the lowest version of each dependency that pyproject.toml declares, but for CUDA's.

ONNX Runtime is the CPU package, whose declared version is the lower of the two.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
declared = [*project["dependencies"], *extras["train"], *extras["distributed"]]
pins = [each.split(";")[0].replace(">=", "==") for each in declared if not each.startswith("onnxruntime-gpu")]
tools = ["hypothesis", "pytest-astropy", "pytest-xdist"]
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *pins, *tools], check=True)
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "."], check=True)
