"""The loaders, on small files written here in each publisher's format."""

import io
import zipfile

import pandas as pd
import pytest

from benchmarks import datasets

PERSON = "{}, {}, 77516, Bachelors, {}, Divorced, ?, Wife, White, Male, 0, 0, 40, Cuba, {}\n"
FIRES = "day,month,year, RH,DC,ISI,Classes  \r\n"
PUBLISHED = {
    "adult.zip": {
        "adult.data": PERSON.format(17, "?", 8, "<=50K")
        + PERSON.format(53, "State-gov", 12, "<=50K")
        + PERSON.format(90, "Self-emp-inc", 16, ">50K")
        + "\n",
        "adult.test": "|1x3 Cross validator\n" + PERSON.format(20, "Never-worked", 9, ">50K."),
    },
    "seeds.zip": {"seeds_dataset.txt": "15.2\t14.8\t\t0.8\t5.7\t3.3\t2.2\t5.2\t1\n"},
    "glass+identification.zip": {"glass.data": "1,1.5,13.6,4.4,1.1,71.7,0.06,8.7,0.00,0.00,2\n"},
    "ecoli.zip": {"ecoli.data": "AAT_ECOLI   0.49  0.29  0.48  0.50  0.56  0.24  0.35   cp\n"},
    "magic+gamma+telescope.zip": {"magic04.data": "28.7,16,2.6,0.3,0.1,27,22,-8.2,40,81.8,g\n"},
    "beijing+pm2+5+data.zip": {
        "PRSA_data_2010.1.1-2014.12.31.csv": "No,year,pm2.5,cbwd\n1,2010,129,SE\n2,2011,NA,NW\n"
    },
    "wholesale+customers.zip": {"Wholesale customers data.csv": "Channel,Milk\r\n2,9656\r\n"},
    "algerian+forest+fires+dataset.zip": {
        "Algerian_forest_fires_dataset_UPDATE.csv": f"Bejaia Region Dataset \r\n{FIRES}"
        "01,06,2012,57,7.6,1.3,not fire   \r\n\r\n"
        f"Sidi-Bel Abbes Region Dataset\r\n{FIRES}14,07,2012,37,14.6 9,fire   \r\n"
    },
    "ADMISSIONS.csv": "subject_id,admittime,admission_type\n1,2160-06-01 00:10:00,URGENT\n"
    "2,2160-06-01 12:00:00,URGENT\n3,2160-06-01 23:59:00,ELECTIVE\n",
    "PATIENTS.csv": "subject_id,gender,dob\n1,F,2140-01-01\n2,M,2105-01-01\n3,F,1860-01-01\n",
}


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    asked = []

    def download(url):
        asked.append(url)
        content, file = PUBLISHED[url.rpartition("/")[2]], io.BytesIO()
        if isinstance(content, str):
            return io.BytesIO(content.encode())
        with zipfile.ZipFile(file, "w") as archive:
            for name, text in content.items():
                archive.writestr(name, text)
        return file

    monkeypatch.delenv("QTABQ_DATA", raising=False)
    monkeypatch.setattr(datasets, "_download", download)
    monkeypatch.setattr(datasets.platformdirs, "user_cache_path", lambda _: tmp_path)
    return asked


@pytest.mark.parametrize(
    ("name", "last_row"),
    [
        ("seeds", [15.2, 14.8, 0.8, 5.7, 3.3, 2.2, 5.2, 1]),
        ("glass", [1, 1.5, 13.6, 4.4, 1.1, 71.7, 0.06, 8.7, 0, 0, 2]),
        ("ecoli", ["AAT_ECOLI", 0.49, 0.29, 0.48, 0.5, 0.56, 0.24, 0.35, "cp"]),
        ("magic", [28.7, 16, 2.6, 0.3, 0.1, 27, 22, -8.2, 40, 81.8, "g"]),
        ("beijing", [2010, 129, "SE"]),
        ("wholesale", [2, 9656]),
        ("algerian", [14, 7, 2012, 37, 14.6, 9, "fire", "Sidi-Bel Abbes"]),
        ("adult10", [1, ">50K", "unpaid"]),
    ],
)
def test_published_files_are_cleaned_and_cached(downloads, name, last_row):
    assert datasets.load(name).iloc[-1].tolist() == last_row
    datasets.load(name)
    assert len(downloads) == 1


def test_the_papers_tables(downloads):
    assert datasets.load("adult")["occupation"].isna().all()
    assert datasets.load("adult15").head(3).to_numpy().tolist() == [
        [0, "no diploma", "unknown"],
        [15, "some college", "employed"],
        [31, "doctorate", "self-employed"],
    ]
    assert datasets.load("mimic15").to_numpy().tolist() == [
        [0, "F", "URGENT", 0],
        [32, "M", "URGENT", 16],
        [63, "F", "ELECTIVE", 31],
    ]


def test_a_named_folder_is_never_supplemented_by_downloads(downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("QTABQ_DATA", str(tmp_path))
    pd.DataFrame({"area": [1]}).to_csv(tmp_path / "seeds.csv", index=False)
    assert datasets.load("seeds").to_dict("list") == {"area": [1]}
    with pytest.raises(FileNotFoundError, match="unset QTABQ_DATA"):
        datasets.load("glass")
    assert not downloads
