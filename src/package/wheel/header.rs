//! One line of a wheel's `METADATA`.

/// A field of `METADATA`, and its value.
pub(super) type Header = (&'static str, String);
