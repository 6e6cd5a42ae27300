"""Git's ignore rules, for a walk that does not enter the folders that are ignored."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|$)|\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.")
_CLASS_TOKEN = re.compile(r"\[:\w+:\]|\\.|.")
_NAMED_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r" \t-\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}
_WILDCARDS = {"**/": "(?:[^/]+/)*", "?": "[^/]"}


@dataclass(frozen=True)
class _Rule:
    # It matches absolute paths.
    pattern: re.Pattern[str]
    is_negated: bool
    is_for_folders: bool


@dataclass(frozen=True)
class IgnoreRules:
    # A later rule overrides an earlier one.
    rules: tuple[_Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> "IgnoreRules":
        """The rules that a repository gives `folder`. Outside a repository there are none."""
        top = next((it for it in (folder, *folder.parents) if (it / ".git").exists()), None)
        if top is None:
            return cls()
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        global_file = _ask_git(top, "config", "--path", "core.excludesFile")
        own_file = _ask_git(top, "rev-parse", "--git-path", "info/exclude")
        files = global_file or config_home / "git/ignore", own_file or ".git/info/exclude"
        rules = cls(tuple(rule for file in files for rule in _read_rules(top / file, top)))
        for parent in reversed(folder.parents):
            if parent.is_relative_to(top):
                rules = rules.entering(parent)
        return rules

    def entering(self, folder: Path) -> "IgnoreRules":
        return IgnoreRules((*self.rules, *_read_rules(folder / ".gitignore", folder)))

    def ignores(self, path: Path, is_folder: bool) -> bool:
        text = str(path)
        for rule in reversed(self.rules):
            if (is_folder or not rule.is_for_folders) and rule.pattern.fullmatch(text):
                return not rule.is_negated
        return False


def _ask_git(repository: Path, *arguments: str) -> str:
    """Returns nothing if git has no answer, or is not installed."""
    try:
        answer = subprocess.run(["git", *arguments], cwd=repository, capture_output=True)
    except FileNotFoundError:
        return ""
    return os.fsdecode(answer.stdout).rstrip("\n")


def _read_rules(file: Path, base: Path) -> list[_Rule]:
    if not file.is_file():
        return []
    rules = []
    for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
        glob = re.sub(r"(?<!\\) +$", "", line)
        if not glob or glob.startswith("#"):
            continue
        is_negated, is_for_folders = glob.startswith("!"), glob.endswith("/")
        glob = glob.removeprefix("!").removesuffix("/")
        glob = glob.removeprefix("/") if "/" in glob else f"**/{glob}"
        source = re.escape(str(base).rstrip("/") + "/") + _TOKEN.sub(_translate, glob)
        try:
            rules.append(_Rule(re.compile(source, re.DOTALL), is_negated, is_for_folders))
        except re.error:
            # Git, too, lets a malformed pattern match nothing.
            continue
    return rules


def _translate(match: re.Match[str]) -> str:
    token = match[0]
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if token.startswith("*"):
        is_whole_last_name = token == "**" and match.string[: match.start()].endswith("/")
        return ".+" if is_whole_last_name and match.end() == len(match.string) else "[^/]*"
    if token.startswith("[") and len(token) > 1:
        negation = "^" if token[1] in "!^" else ""
        members = _CLASS_TOKEN.findall(token[1 + len(negation) : -1])
        escaped = (_NAMED_CLASSES.get(it, it if it == "-" else re.escape(it[-1])) for it in members)
        return f"(?!/)[{negation}{''.join(escaped)}]"
    return re.escape(token[-1])
