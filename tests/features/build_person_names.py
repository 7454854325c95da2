"""Rebuilds `features/person_names.txt.gz` from Faker's lists. Install Faker first.

python -m tests.features.build_person_names
"""

import gzip
import re
from importlib import import_module, metadata
from pathlib import Path
from pkgutil import iter_modules

from mixclust_spark.features import person_names

PLACE_LISTS = "cities|city_names|countries|states|counties|provinces|regions|prefectures"
MAX_PLACE_COUNT = 700  # longer lists hold villages, which share their names with many families


def flatten_texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value:
            yield from flatten_texts(item)


def read_lists(provider, attribute_pattern, locale_pattern=".*", max_length=10**6):
    package = import_module(f"faker.providers.{provider}")
    for locale in iter_modules(package.__path__):
        if re.fullmatch(locale_pattern, locale.name):
            attributes = vars(import_module(f"{package.__name__}.{locale.name}").Provider)
            for name, value in attributes.items():
                texts = list(flatten_texts(value))
                if re.fullmatch(attribute_pattern, name) and len(texts) <= max_length:
                    yield from texts


def collect_words(*text_lists):
    return {w for texts in text_lists for text in texts for w in person_names.split_words(text)}


def build_lexicon():
    from faker.providers import color, geo, job
    from faker.providers.lorem.en_US import Provider as English

    locations = [*read_lists("address", PLACE_LISTS, max_length=MAX_PLACE_COUNT)]
    for *_, city, _, zone in geo.Provider.land_coords:
        locations += [city, *zone.split("/")]
    colors = (re.sub("(?=[A-Z])", " ", name) for name in color.Provider.all_colors)
    calendar = "january february march april may june july august september october november "
    calendar += "december jan feb mar apr jun jul aug sep oct nov dec mon tue wed thu fri sat sun "
    calendar += "monday tuesday wednesday thursday friday saturday sunday autumn male female"
    return person_names.Lexicon(
        collect_words(read_lists("person", r"(first|middle)_.*(names|pairs).*")),
        collect_words(read_lists("person", r"(\w+_)?last_.*(names|pairs).*")),
        collect_words(
            English.word_list,
            *English.parts_of_speech.values(),
            colors,
            job.Provider.jobs,
            [calendar],
            read_lists("address", "street_suffixes", "en_US"),
        ),
        {" ".join(person_names.split_words(place)) for place in locations},
    )


if __name__ == "__main__":
    faker = metadata.distribution("faker")
    licence = next(file for file in faker.files if file.name.startswith("LICENSE")).read_text()
    sections = ("\n".join(sorted(section)) for section in build_lexicon())
    text = "\f".join([f"Word lists from Faker {faker.version}.\n\n{licence}", *sections])
    path = Path(person_names.__file__).with_suffix(".txt.gz")
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
