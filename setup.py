"""Hands the metadata in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
notebooks, formats, ray, sql, dev = (
    settings[f"{extra}_requirements"].split() for extra in ("notebook", "formats", "ray", "sql", "dev")
)

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    keywords=settings["keywords"],
    license=settings["license"],
    python_requires=f">={settings['min_python']}",
    packages=find_packages(include=["hypergnn", "hypergnn.*"]),
    package_data={"hypergnn": ["py.typed"]},
    install_requires=settings["requirements"].split(),
    extras_require={
        "notebooks": notebooks,
        "formats": formats,
        "ray": ray,
        "sql": sql,
        "dev": notebooks + ray + sql + dev,
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
