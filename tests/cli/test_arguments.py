import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from mixclust_spark.cli.arguments import parse_arguments
from mixclust_spark.cli.options import OPTIONS, replace_params_with_flags
from mixclust_spark.model.settings import Settings

ROOT = Path(__file__).parents[2]


def test_every_setting_has_an_option():
    assert {option.setting for option in OPTIONS.values()} - {""} == {
        field.name for field in fields(Settings)
    }


def test_every_option_is_documented():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("command-line.md", "files.md"))
    assert [name for name in OPTIONS if f"`--{name}" not in pages] == []


def test_flags_become_settings():
    flags = ["--exclude", 'a, "b,c"', "--exclude", "d", "--ordinal", "size=S,M,L", "--k", "3"]
    flags += ["--column-weight", "x=2.5", "--method-param", "parts=4", "--seed", "0"]
    assert parse_arguments(["fit", "in", *flags]).settings == {
        "excludeCols": ["a", "b,c", "d"],
        "ordinalCols": {"size": ["S", "M", "L"]},
        "columnWeights": {"x": 2.5},
        "methodParams": {"parts": 4},
        "k": 3,
        "seed": 0,
    }


def test_flags_override_the_config(working_directory):
    Path("job.toml").write_text(
        '\ufeffinput = "a"\nk = 4\noverwrite = true\nprevious = "m"\nexcludeCols = ["id"]\n'
        '[conf]\nspark.a.b = true\n"spark.c" = 1\n',
        encoding="utf-8",
    )
    flags = ["--k", "5", "--no-overwrite", "--previous", "", "--conf", "spark.c=2"]
    assert parse_arguments(["fit", "--config", "job.toml", *flags]).options == {
        "config": "job.toml",
        "input": "a",
        "k": 5,
        "overwrite": False,
        "exclude": ["id"],
        "conf": {"spark.a.b": "true", "spark.c": "2"},
    }
    assert parse_arguments(["assign", "--config", "job.toml"]).settings == {}


@pytest.mark.parametrize(
    "example", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name
)
def test_example_configs_are_valid(example):
    job = parse_arguments(["fit", "--config", str(example)])
    job.validate_options()
    assert job.settings["excludeCols"] == ["customer_id"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: command"),
        ("fit people.csv", "fit needs --output"),
        ("fit --output o", "needs an INPUT"),
        ("assign people.csv --output o", "needs --model"),
        ("fit people.csv --output o --k three", "--k: invalid int"),
        ("fit people.csv --output o --k 0", "k must be between 1"),
        ("fit people.csv --output o --method kmeans", "method must be one of auto"),
        ("fit people.csv --output o --max-summaries 2", "--max-summaries must be between"),
        ("fit people.csv --output o --method-param x=1", "--method-param has 'x'"),
        ("fit people.csv --output o --column-weight age", "takes A=2"),
        ("fit people.csv --output o --max-moved 5", "a share from 0 to 1"),
        ("fit people.csv --output o --encoding klingon", "--encoding 'klingon' is unknown"),
        ("fit people.csv --output o --separator ab", "one character"),
        ("fit people.csv --output o --config none.toml", "cannot be read"),
        ("fit people.csv --output o --config people.csv", "is not UTF-8 TOML"),
        ("fit people.csv --output o.xlsx", "not written"),
        ("fit table:a;drop --output o", "is not a table's name"),
        ("fit nobody.csv --output o", "nobody.csv does not exist"),
        ("fit nobody.csv --output o --master local[1]", "nobody.csv does not exist"),
        ("assign people.csv --output o --model none", "no saved MixClustModel"),
        ("assign people.csv --output o --model m --k 3", "unrecognized arguments: --k"),
    ],
)
def test_bad_arguments_fail_in_one_line_without_spark(mixclust, working_directory, line, message):
    result = mixclust(line, *["--quiet"] * bool(line), code=2)
    assert message in result.err
    assert result.err.count("\n") == 1
    assert [path.name for path in working_directory.iterdir()] == ["people.csv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('exlude = ["a"]', "Did you mean 'exclude'"),
        ('exclude = "a"', "exclude is a list"),
        ('overwrite = "false"', "overwrite is true or false"),
        ('decimal = "comma"', "decimal is one of"),
    ],
)
def test_an_invalid_config_is_refused(mixclust, text, message):
    Path("job.toml").write_text(text)
    assert message in mixclust("fit people.csv --output o --config job.toml", code=2).err


def test_messages_replace_params_with_flags():
    message = "excludeCols names 'weightCol'. No more reach minClusterSize=5."
    assert (
        replace_params_with_flags(message)
        == "--exclude names 'weightCol'. No more reach --min-cluster-size 5."
    )


def test_a_bad_argument_loads_no_heavy_library():
    script = (
        "import sys; from mixclust_spark.cli.main import run_command;"
        "run_command(['fit', 'x', '--k', '0']);"
        "print({'numpy', 'pyarrow', 'pyspark'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "set()\n"
