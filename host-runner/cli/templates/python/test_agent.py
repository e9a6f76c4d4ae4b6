import unittest

from agent import greet

from islet import ok
from islet.testing import make_test_context, run_agent


class GreetTest(unittest.TestCase):
    def test_greets_by_name(self) -> None:
        result = run_agent(greet, "Ada", make_test_context())

        self.assertEqual(result, ok("Hello, Ada!"))
