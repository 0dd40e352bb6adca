from fuzzer.python_programs import check_all


def test_generated_programs_agree_with_cpython_and_few_are_refused():
    assert check_all(range(30))["agreed"] >= 24
