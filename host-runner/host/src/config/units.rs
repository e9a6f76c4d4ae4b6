//! Times and sizes as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

/// A length of time: `500ms`, `90s`, `1h 30m`, a number of seconds, or `off`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct Span(pub Duration);

/// A number of bytes: `256MiB`, `1.5GB` or a plain number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct Size(pub u64);

impl Span {
    /// No limit.
    pub const OFF: Self = Self(Duration::MAX);
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = match (text, text.parse::<f64>()) {
            ("off", _) => Some(Duration::MAX),
            (_, Ok(seconds)) => Duration::try_from_secs_f64(seconds).ok(),
            _ => text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
        };
        let positive = duration.filter(|duration| !duration.is_zero()).map(Self);
        positive.ok_or_else(|| {
            format!("{text:?} is not a time above zero; write it like 500ms, 90s, 2m, 1h or off")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SignedDuration::try_from(self.0) {
            Ok(duration) => write!(f, "{duration:#}"),
            Err(_) => f.write_str("off"),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let positive =
            text.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0).map(|size| Self(size.0));
        positive.ok_or_else(|| format!("{text:?} is not a size above zero; write it like 256MiB or 2GiB"))
    }
}

/// Exact, so that a written config reads back the same.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) =
            units.into_iter().find(|&(shift, _)| self.0.trailing_zeros() >= shift).unwrap_or((0, "B"));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a string with a unit")]
enum Written {
    Text(String),
    Number(f64),
}

macro_rules! written_as_text {
    ($($unit:ty),*) => {$(
        impl TryFrom<Written> for $unit {
            type Error = String;

            fn try_from(written: Written) -> Result<Self, String> {
                match written {
                    Written::Text(text) => text.trim().parse(),
                    Written::Number(number) => number.to_string().parse(),
                }
            }
        }

        impl From<$unit> for String {
            fn from(value: $unit) -> Self {
                value.to_string()
            }
        }
    )*};
}

written_as_text!(Span, Size);
