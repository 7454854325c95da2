"""Java's time zone ids, as the IANA names and offsets that Arrow, pandas and zoneinfo accept."""

import re

# java.time.ZoneId.SHORT_IDS, which Spark accepts, and Java's other aliases.
_ALIASES = {
    "ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo", "AST": "America/Anchorage", "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka", "CAT": "Africa/Harare", "CNT": "America/St_Johns",
    "CST": "America/Chicago", "CTT": "Asia/Shanghai", "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis", "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo", "MIT": "Pacific/Apia", "NET": "Asia/Yerevan", "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi", "PNT": "America/Phoenix", "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles", "SST": "Pacific/Guadalcanal", "VST": "Asia/Ho_Chi_Minh",
    "EST": "-05:00", "MST": "-07:00", "HST": "-10:00", "Z": "UTC", "UT": "UTC",
    "SystemV/AST4ADT": "America/Halifax", "SystemV/EST5EDT": "America/New_York",
    "SystemV/CST6CDT": "America/Chicago", "SystemV/MST7MDT": "America/Denver",
    "SystemV/PST8PDT": "America/Los_Angeles", "SystemV/YST9YDT": "America/Anchorage",
}  # fmt: skip
_OFFSET = re.compile(r"(?:(?:GMT|UTC?)?([+-])|SystemV/[A-Z]+)(\d\d?)(?::?(\d\d?))?(?::?\d\d)?")


def normalize_zone(zone: str) -> str:
    """For example, "Asia/Kolkata" for "IST", and "+08:00" for "GMT+8"."""
    if match := _OFFSET.fullmatch(zone):
        sign, hours, minutes = match.groups()
        return f"{sign or '-'}{hours:0>2}:{minutes or '':0>2}"
    return _ALIASES.get(zone, zone)
