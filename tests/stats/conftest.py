import pandas as pd
import pytest


@pytest.fixture
def mmreg(data_file):
    table = pd.read_csv(data_file("mmreg.csv"))
    return table.iloc[:, :3], table.iloc[:, -5:]
