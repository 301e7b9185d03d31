"""Made-up customers. Each scenario has its own, so that what is found anywhere tells which one leaked it."""


def ssn(number: int) -> str:
    return f"9{number % 97:02}-{number % 89:02}-{number:04}"


def balance(number: int) -> int:
    return 73_000_001 + 1009 * number
