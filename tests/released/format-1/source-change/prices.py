def add_fee(amount):
    return amount + 1


def apply_discount(amount):
    return amount - 5
