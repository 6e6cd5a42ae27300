"""The program of an `Executor`'s task. It runs its share of the calls, and writes their outcome.

It travels with the job, in a zip that also has cloudpickle. So a node needs only Python, and this
file may import nothing else from the package.
"""

import os
import pickle
import sys
import zlib

# These are relative to the task's folder.
RUNNER_FILE = ".heddle/runner.zip"
FUNCTION_FILE = ".heddle/function"
ARGUMENTS_FILE = ".heddle/arguments"
RESULT_FILE = ".heddle-result"


def main() -> None:
    folder, index = os.environ["HEDDLE_TASK_DIR"], int(os.environ["HEDDLE_TASK_INDEX"])
    with open(f"{folder}/{FUNCTION_FILE}", "rb") as file:
        version, executable, module_path, function = pickle.load(file)
    if sys.version_info[:2] != version:
        sys.exit(
            f"heddle: the caller has Python {version[0]}.{version[1]}, but {sys.executable} is "
            f"{sys.version.split()[0]}. Give Executor(python=...) the same minor version."
        )
    # The caller's modules are found if the job has shipped them, or if the node mounts them too.
    own_path = [] if sys.executable == executable else sys.path[1:]
    sys.path[1:] = [folder, *own_path, *module_path]

    values, failure = _run_calls(function, _read_arguments(f"{folder}/{ARGUMENTS_FILE}", index))
    outcome = pickle.dumps((values, failure))
    with open(f"{folder}/{RESULT_FILE}", "wb") as file:
        file.write(checksum(outcome))
        file.write(outcome)
    sys.exit(1 if failure else 0)


def checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def _read_arguments(path: str, index: int) -> bytes:
    """The file has each task's offset and then the last one's end, followed by the pickles."""
    with open(path, "rb") as file:
        file.seek(8 * index)
        start, end = (int.from_bytes(file.read(8), "big") for _ in range(2))
        file.seek(start)
        return file.read(end - start)


def _run_calls(
    function: bytes, arguments: bytes
) -> "tuple[list[bytes], tuple[bytes | None, str] | None]":
    """Returns the pickled results up to the first exception, and that with its traceback."""
    import cloudpickle

    values = []
    try:
        call = pickle.loads(function)
        for args, kwargs in pickle.loads(arguments):
            values.append(cloudpickle.dumps(call(*args, **kwargs)))
    except BaseException as error:
        import traceback

        frames = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        sys.stderr.write(text)
        try:
            return values, (cloudpickle.dumps(error), text)
        except Exception:
            return values, (None, text)
    return values, None


if __name__ == "__main__":
    main()
