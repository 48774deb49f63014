"""Apache Kafka's own jars, fetched with Maven, and the Java that runs them."""

import os
import shutil
from pathlib import Path

from .cache import CacheEntry
from .processes import Command, run
from .programs import Program, first_usable, on_path
from .progress import step

_KAFKA_VERSION = "4.3.1"
_JARS = CacheEntry(f"kafka-{_KAFKA_VERSION}", f"Apache Kafka {_KAFKA_VERSION} with Maven (65 MB)")


def _installed_java() -> Path | None:
    home = os.environ.get("JAVA_HOME")
    return first_usable([Path(home, "bin", "java") if home else None, on_path("java")], (17,))


_JAVA = Program(
    title="Java 17 or later",
    executable="java",
    find_installed=_installed_java,
    debian_package="default-jre-headless",
    conda_packages=("openjdk>=17",),
    conda_size="about 150 MB",
)
_MAVEN = Program(
    title="Maven",
    executable="mvn",
    find_installed=lambda: on_path("mvn"),
    debian_package="maven",
    conda_packages=("maven",),
    conda_size="about 10 MB, and Java if not yet fetched",
)


def planned_downloads() -> list[str]:
    jars = [] if _JARS.is_complete else [*_MAVEN.planned_downloads(), _JARS.description]
    return [*_JAVA.planned_downloads(), *jars]


def java_with_kafka() -> Command:
    """The start of a command that runs one of Kafka's classes."""
    java = _JAVA.locate()
    jars = _JARS.ensure(lambda folder: _download(folder, java))
    return [java, "-cp", jars / "*"]


def _download(folder: Path, java: Path) -> None:
    repository = folder / "repository"
    repository.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("kafka-pom.xml"), folder / "pom.xml")
    command: Command = [
        *(_MAVEN.locate(), "--batch-mode", "--strict-checksums"),
        f"-Dmaven.repo.local={repository}",
        f"-Dkafka.version={_KAFKA_VERSION}",
        f"-DoutputDirectory={folder}",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
    ]
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(java.parent), *os.get_exec_path()]),
        # The optimising compiler costs a run this short more than it gives back.
        "MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 {os.environ.get('MAVEN_OPTS', '')}",
    }
    with step(f"Downloading {_JARS.description}"):
        run(command, purpose="download Kafka", log=_JARS.log, cwd=folder, env=environment)
    shutil.rmtree(repository)
