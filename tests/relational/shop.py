"""A generated shop and a clinic, with known relations and rules across their tables."""

import numpy as np
import pandas as pd

from qtabq import Database

LINKS = {
    ("products", "category"): "categories",
    ("orders", "customer"): "customers",
    ("lines", "order"): "orders",
    ("lines", "product"): "products",
}


def shop(people=300, seed=0):
    """Members order more often and buy dearer goods. Orders follow joining, and add up."""
    rng = np.random.default_rng(seed)
    categories = pd.DataFrame({"id": [1, 2, 3], "name": ["tea", "cups", "spoons"]})
    products = pd.DataFrame({"id": range(1, 121), "category": rng.integers(1, 4, 120)})
    products["price"] = (products["category"] * 10 + rng.uniform(0, 9, 120)).round(2)
    member = rng.random(people) < 0.4
    joined = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=people), "D")
    customers = pd.DataFrame({"id": range(1, people + 1), "member": member, "joined": joined})
    customers["email"] = [f"person{number}@mail.test" for number in range(people)]
    buyer = np.repeat(np.arange(people), rng.poisson(1 + 2 * member))
    orders = pd.DataFrame({"id": np.arange(len(buyer)) + 1, "customer": buyer + 1})
    orders["day"] = joined[buyer] + pd.to_timedelta(rng.integers(300, size=len(buyer)), "D")
    order = np.repeat(np.arange(len(orders)), rng.integers(1, 4, len(orders)))
    liking = rng.gumbel(size=(len(order), 120)) + np.outer(
        member[buyer][order] - 0.5, products["price"] / 5
    )
    product = liking.argmax(axis=1)
    lines = pd.DataFrame({"order": order + 1, "product": product + 1})
    lines = lines.assign(
        n=lines.groupby("order").cumcount() + 1, quantity=rng.integers(1, 6, len(lines))
    )
    lines["price"] = products["price"].to_numpy()[product]
    lines["amount"] = (lines["price"] * lines["quantity"]).round(2)
    orders["total"] = lines.groupby("order")["amount"].sum().round(2).to_numpy()
    frames = {
        "categories": categories,
        "products": products,
        "customers": customers,
        "orders": orders,
    }
    keys = dict.fromkeys(frames, "id") | {"lines": ["order", "n"]}
    return Database(frames | {"lines": lines}, keys=keys, links=LINKS)


def sold(database):
    """Each line beside its order, customer and product."""
    named = {x: database[x].add_prefix(f"{x}.") for x in ("orders", "customers", "products")}
    rows = database["lines"].merge(named["orders"], left_on="order", right_on="orders.id")
    rows = rows.merge(named["customers"], left_on="orders.customer", right_on="customers.id")
    return rows.merge(named["products"], left_on="product", right_on="products.id")


def people_and_visits(people, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(people) < 0.5
    person = np.repeat(np.arange(people), rng.poisson(0.7 + 2 * ill))
    ward = np.where(ill[person] ^ (rng.random(len(person)) < 0.1), "A", "B")
    frames = {
        "wards": pd.DataFrame({"code": ["A", "B", "C"]}),
        "patients": pd.DataFrame({"id": range(people), "ill": ill}),
        "visits": pd.DataFrame({"id": range(len(person)), "patient": person, "ward": ward}),
    }
    links = {("visits", "patient"): "patients", ("visits", "ward"): "wards"}
    return Database(frames, keys={"patients": "id", "visits": "id", "wards": "code"}, links=links)
