<?xml version="1.0" encoding="utf-8"?>
<testsuite errors="0" failures="1" name="mypy" skips="0" tests="1" time="0.658">
  <testcase classname="mypy" file="mypy" line="1" name="mypy-py3_11-linux" time="0.658">
    <failure message="mypy produced messages">m.py:1:1:1:1: error: Cannot find implementation or library stub for module
named "nope"  [import-not-found]
    import nope
    ^
m.py:1:1:1:1: note: See https://mypy.readthedocs.io/en/stable/running_mypy.html#missing-imports
m.py: note: In member "f" of class "A":
m.py:4:16:4:21: error: Item "None" of "int | None" has no attribute "real" 
[union-attr]
            return x.real + self.some_extremely_long_attribute_name_that_m...
                   ^~~~~~
m.py:4:25:4:98: error: "A" has no attribute
"some_extremely_long_attribute_name_that_makes_the_message_wrap_around" 
[attr-defined]
            return x.real + self.some_extremely_long_attribute_name_that_m...
                            ^~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~...</failure>
  </testcase>
</testsuite>
