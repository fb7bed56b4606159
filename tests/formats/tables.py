"""The table behind the stored files. It uses no random generator, so it never changes."""

import numpy as np
import pandas as pd

from qtabq import TabularQGAN

FEW = ["size", "gift"]
MIXED = ["size", "gift", "net", "sent"]


def orders():
    i = np.arange(120)
    net = 20 + i * 37 % 101 * 1.25
    tax = (net * (i * 13 % 7) / 30).round(2)
    placed = pd.Timestamp("2024-01-01 09:00", tz="Europe/Paris") + pd.to_timedelta(
        i * 53 % 211, "D"
    )
    size = np.array(["s", "m", "l"])[i * i % 7 % 3]
    return pd.DataFrame(
        {
            "note": [f"order {k}" for k in i],
            "size": size,
            "code": pd.Series(size).map({"s": 1, "m": 2, "l": 3}),
            "gift": (size == "l") ^ (i % 5 == 0),
            "net": net,
            "net again": net,
            "tax": tax,
            "total": (net + tax).round(2),
            "placed": placed,
            "sent": pd.Series(placed + pd.to_timedelta(1 + i * 11 % 29, "h")).mask(i % 9 == 0),
            "weight": [f"{k * 7 % 43 / 10:.1f} kg" if k % 10 else "?" for k in i],
        }
    )


def gan(checkpoint, epochs):
    rates = {"generator_rate": 0.5, "discriminator_rate": 0.003, "generator_loss": "paper"}
    return TabularQGAN(depth=1, epochs=epochs, checkpoint=checkpoint, random_state=0, **rates)


def readings():
    i = np.arange(900)
    at = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(i * 7919 % 20_011, "h"))
    return pd.DataFrame(
        {
            "at": at,
            "lit": (at.dt.hour > 11) ^ (i % 17 == 0),
            "billed": pd.date_range("2000", periods=900, freq="ME")[i * 31 % 900],
            "price": i * 13 % 400 + 9000 * (i % 3 == 0) + 0.99,
        }
    )


def temperatures():
    celsius = np.arange(200) * 37 % 211 / 5 + 1
    return pd.DataFrame({"C": celsius, "F": (32 + 1.8 * celsius).round(2), "log": np.log(celsius)})


def invoices():
    """A product, a rate, a skip pattern, a date's part and a key, which version 3 stores."""
    i = np.arange(400)
    table = pd.DataFrame({"shop": np.array(list("abcd"))[i % 4], "price": i**3 % 997 / 4 + 5})
    table["day"] = pd.Timestamp("2024") + pd.to_timedelta(i // 4, "D")
    table["count"] = i**3 % 701 % 9 + 1
    table["due"] = table["price"] * table["count"]
    table["paid"] = (table["due"] * (i**3 % 509 + 900) / 1500).round(2)
    table["share"] = (table["paid"] / table["due"]).round(2)
    rebate = (i**3 % 211 / 10 + 1) * np.where(table["shop"] == "a", 1, np.nan)
    return table.assign(month=table["day"].dt.month, rebate=rebate)


def accounts():
    """Dummies, a constant sum and sentinels, which version 2 stores."""
    i = np.arange(300)
    saved, fees, kind = i**3 % 1009 % 83, i**3 % 701 % 17, i * i % 11 % 3
    closed = pd.Series(pd.date_range("2020", periods=300)[i * 7 % 300].strftime("%Y-%m-%d"))
    return pd.DataFrame(
        {
            **{f"is {name}": (kind == k).astype(int) for k, name in enumerate("abc")},
            "saved": saved,
            "spent": 100 - saved - fees,
            "fees": fees,
            "closed": closed.mask(i % 4 == 0, "9999-12-31"),
        }
    )


def samples():
    """Words among numbers, and codes of which a few are too rare to keep."""
    i = np.arange(1500)
    sick, level = i % 10 < 3, i**3 % 997 / 12
    level = (level + 40 * sick * (i % 7 > 0) + 6 * sick).round(1)
    crp = np.select([level < 5, level > 100], ["<5", ">100"], level.astype(str)).astype(object)
    codes = np.where(i < 5, 100 + i, 7 + i * i % 11 % 2)
    return pd.DataFrame({"sick": sick, "crp": crp, "zip": codes, "ward": np.where(sick, "a", "b")})


def ledger():
    """A running balance, whose step takes its sign from a label."""
    i = np.arange(600)
    table = pd.DataFrame({"account": i // 6, "kind": np.where(i**3 % 101 % 3, "in", "out")})
    table["amount"] = i**3 % 997 / 4 + 1
    steps = table["amount"].where(table["kind"] == "in", -table["amount"])
    opening = 2000 + table["account"] ** 3 % 509
    return table.assign(balance=opening + steps.groupby(table["account"]).cumsum())


def gauges():
    """Too many numbers for a layered circuit of 24 qubits."""
    i = np.arange(200)
    return pd.DataFrame({f"gauge {k}": (i + k) ** 3 % (101 + 6 * k) % 40 / 4 for k in range(14)})
