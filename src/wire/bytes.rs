//! Bytes in JSON: text under a field's own name, anything else under that name with `_base64`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// Declares a type to `flatten` into a struct. It holds `Vec<u8>`, or `Option<Vec<u8>>` if the
/// field may be left out.
macro_rules! bytes_field {
    ($name:ident($inner:ty), $text:ident, $base64:ident) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub(crate) struct $name(pub(crate) $inner);

        const _: () = {
            #[derive(Serialize, Deserialize)]
            #[serde(bound(deserialize = "T: Deserialize<'de>"))]
            struct Fields<T> {
                #[serde(
                    default,
                    deserialize_with = "not_null",
                    skip_serializing_if = "Option::is_none"
                )]
                $text: Option<T>,
                #[serde(
                    default,
                    deserialize_with = "not_null",
                    skip_serializing_if = "Option::is_none"
                )]
                $base64: Option<String>,
            }

            impl Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    let ($text, $base64) = split(Presence::bytes(&self.0));
                    Fields { $text, $base64 }.serialize(to)
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    let Fields { $text, $base64 } = Fields::deserialize(from)?;
                    join(stringify!($text), $text, $base64)
                        .map(Self)
                        .map_err(serde::de::Error::custom)
                }
            }
        };
    };
}

bytes_field!(Key(Vec<u8>), key, key_base64);
bytes_field!(Value(Vec<u8>), value, value_base64);
bytes_field!(Intent(Vec<u8>), intent, intent_base64);
bytes_field!(EffectOutcome(Vec<u8>), outcome, outcome_base64);
bytes_field!(Prefix(Option<Vec<u8>>), prefix, prefix_base64);
bytes_field!(Start(Option<Vec<u8>>), start, start_base64);
bytes_field!(End(Option<Vec<u8>>), end, end_base64);

trait Presence: Sized {
    fn bytes(&self) -> Option<&[u8]>;
    fn from_bytes(bytes: Option<Vec<u8>>) -> Option<Self>;
}

impl Presence for Vec<u8> {
    fn bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn from_bytes(bytes: Option<Vec<u8>>) -> Option<Self> {
        bytes
    }
}

impl Presence for Option<Vec<u8>> {
    fn bytes(&self) -> Option<&[u8]> {
        self.as_deref()
    }

    fn from_bytes(bytes: Option<Vec<u8>>) -> Option<Self> {
        Some(bytes)
    }
}

/// An unset variable that became `null` must not widen a range to the end of the scope.
fn not_null<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn split(bytes: Option<&[u8]>) -> (Option<&str>, Option<String>) {
    match bytes.and_then(|bytes| str::from_utf8(bytes).ok()) {
        Some(text) => (Some(text), None),
        None => (None, bytes.map(|bytes| BASE64_STANDARD.encode(bytes))),
    }
}

fn join<T: Presence>(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<T, String> {
    let bytes = match (text, base64) {
        (Some(_), Some(_)) => return Err(format!("both `{name}` and `{name}_base64` are given")),
        (None, Some(base64)) => Some(
            BASE64_STANDARD
                .decode(base64)
                .map_err(|e| format!("`{name}_base64` is not base64: {e}"))?,
        ),
        (text, None) => text.map(String::into_bytes),
    };
    T::from_bytes(bytes).ok_or_else(|| format!("missing field `{name}`"))
}
