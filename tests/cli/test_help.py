import re
import shlex

import pytest
from typer.main import get_command

from streamclf.cli.app import app

COMMANDS = get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses_and_each_option_once_in_words(cli, name):
    text, command = cli(name, "--help").out, COMMANDS[name]
    examples = re.findall(rf"(?m)^  streamclf {name}(.*)", text)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))
    for option in command.params:
        if option.param_type_name == "option":
            assert len(re.findall(rf"(?m)^  (-\w, )?{option.opts[0]}\s", text)) == 1
    assert text.isascii()


def test_the_few_common_options_of_fit_come_first(cli):
    first = cli("fit", "--help").out.split("Common options:")[1].split("\n\n")[0]
    flags = re.findall(r"(?m)^  (?:-\w, )?--([\w-]+)", first)
    assert flags == ["label", "output", "where", "exclude", "features", "model", "overwrite"]
