"""The pip package. colcon builds from CMakeLists.txt instead, which adds the ROS messages."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

manifest = ElementTree.parse(Path(__file__).with_name("package.xml"))

# Lower bounds only, and low ones: pip then keeps the torch and NumPy that a Jetson came with.
BARE = [
    "lz4>=4",
    "mcap>=1",
    "numba>=0.59",
    "numpy>=1.26",
    "pydantic>=2",
    "rich>=13",
    "rosbags>=0.11",
    "ruamel.yaml>=0.17.21",
    "safetensors>=0.4",
    "scipy>=1.11.4",
    "torch>=2.3",
    "typer>=0.16",
    "zstandard>=0.19",
]
ALL = [
    "dask[distributed]",
    "kiss-icp>=1.2.3; python_version < '3.14'",  # no wheel there yet
    "mapbox-earcut",
    "matplotlib>=3.6",
    "open3d-cpu; platform_system == 'Linux' and platform_machine == 'x86_64'",
    "open3d; platform_system != 'Linux' or platform_machine != 'x86_64'",
    "osmium>=4",
    "pillow",
    "pycollada",
    "pyogrio>=0.8",
    "pypcd4>=1.5",
    "pyproj",
    "requests",
    "scikit-learn",
    "shapely>=2.1",
    "threadpoolctl",
    "trimesh>=4.6",
]
# numba-cuda uses the CUDA libraries of torch or of the system. It fails to compile with NumPy 2.5.
CUDA = ["numba-cuda>=0.30", "numpy<2.5"]
DEV = [
    *CUDA,
    "import-linter",
    "mypy",
    "numba-cuda[cu12]>=0.30",  # with its own compiler, for the PTX test on a machine with no GPU
    "psutil",
    "pyoctomap",
    "pytest",
    "ruff",
]

setup(
    name=manifest.findtext("name"),
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    maintainer=manifest.findtext("maintainer"),
    license=manifest.findtext("license"),
    python_requires=">=3.10",
    packages=[
        *find_packages(include=["isovist_wm_ros*"], exclude=["*.msg", "*.srv"]),
        "isovist_wm_ros.definitions",
        "isovist_wm_ros.models",
    ],
    package_dir={"isovist_wm_ros.definitions": "msg", "isovist_wm_ros.models": "models"},
    package_data={
        "isovist_wm_ros.definitions": ["*.msg"],
        "isovist_wm_ros.models": ["*.safetensors"],
        "isovist_wm_ros.nodes": ["*.xml"],
    },
    install_requires=BARE,
    extras_require={"all": ALL, "cuda": CUDA, "dev": DEV, "odometry": ["kiss-icp>=1.2.3"]},
    entry_points={"console_scripts": ["isovist-wm = isovist_wm_ros.cli.main:main"]},
)
