//! `convertTime`, for routines. The zones are built in, so that every node gives the same answer.

use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces, tz::TimeZoneDatabase};

/// Why a time was not converted.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unconverted {
    /// The routine has made a mistake.
    Misused(&'static str),
    /// The model should decide: the text is no time or no zone, or the clocks skip or repeat that time.
    Unclear,
}

/// `time` as the clocks of the zone `to` show it, with their offset. Without an offset of its own, it is
/// a time in the zone `from`.
pub(super) fn convert(time: &str, to: &str, from: Option<&str>) -> Result<String, Unconverted> {
    let zones = TimeZoneDatabase::bundled();
    let zone = |name| zones.get(name).map_err(|_| Unconverted::Unclear);
    let has_offset = Pieces::parse(time).map_err(|_| Unconverted::Unclear)?.offset().is_some();
    let instant = match from {
        _ if has_offset => time.parse::<Timestamp>(),
        Some(from) => {
            let zone = zone(from)?;
            time.parse::<DateTime>().and_then(|local| zone.to_ambiguous_timestamp(local).unambiguous())
        }
        None => return Err(Unconverted::Misused("convertTime needs fromZone for a time with no offset")),
    };
    let instant = instant.map_err(|_| Unconverted::Unclear)?;
    Ok(instant.display_with_offset(zone(to)?.to_offset(instant)).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn daylight_saving_counts_and_a_skipped_or_repeated_time_is_unclear() {
        let to_york = |time| convert(time, "America/New_York", Some("Europe/Berlin"));
        assert_eq!(to_york("2027-03-01T15:00").unwrap(), "2027-03-01T09:00:00-05:00");
        assert_eq!(to_york("2027-03-20 15:00").unwrap(), "2027-03-20T10:00:00-04:00");
        assert_eq!(
            convert("2027-01-01T20:00:00Z", "Asia/Kathmandu", None).unwrap(),
            "2027-01-02T01:45:00+05:45"
        );
        for unclear in ["2027-03-28T02:30", "2027-10-31T02:30", "noon"] {
            assert_eq!(to_york(unclear), Err(Unconverted::Unclear));
        }
        assert_eq!(convert("2027-01-01T20:00Z", "Lisbon", None), Err(Unconverted::Unclear));
        assert!(matches!(convert("2027-01-01T20:00", "UTC", None), Err(Unconverted::Misused(_))));
    }
}
