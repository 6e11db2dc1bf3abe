import subprocess
import sys
from textwrap import dedent

import pytest
from support.project import ProjectFixture


class RepositoryFixture(ProjectFixture):
    def write_files(self, files):
        """Write `files` dedented and without leading blank lines, so that line numbers match the literals."""
        return super().write_files({path: dedent(text).lstrip("\n") for path, text in files.items()})

    def commit_all(self, files=None):
        self.write_files(files or {})
        return super().commit_all()

    def run_python(self, *arguments):
        return subprocess.run([sys.executable, *arguments], cwd=self.root, capture_output=True, text=True)

    def run_json(self, *arguments, exit_code=0):
        result = self.run_cli(*arguments, "--json")
        assert result.code == exit_code, result
        return result.json


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    return RepositoryFixture(tmp_path / "project")


@pytest.fixture
def shop(repo):
    repo.commit_all(
        {
            ".gitignore": "__pycache__\n",
            "shop/__init__.py": "",
            "shop/prices.py": """
                LIMIT = 100

                def total(amount):
                    return amount + 1

                def discount(amount, member=False):
                    if amount > LIMIT:
                        return amount - 10
                    if member:
                        return amount - 5
                    return amount
                """,
            "shop/cart.py": """
                from shop.prices import discount

                def pay(amount):
                    return discount(amount, member=True)

                def quote(amount):
                    return discount(amount)

                def preview(amount):
                    return discount(amount)
                """,
            "tests/test_prices.py": """
                from shop.prices import total

                def test_total():
                    assert total(1) == 2
                """,
        }
    )
    return repo
