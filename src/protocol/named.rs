//! Enums whose variants have names as text.

/// Declares one. The variant after a `..` holds any other name.
macro_rules! named {
    ($(#[$about:meta])* pub enum $enum:ident {
        $($(#[$doc:meta])* $variant:ident = $name:literal,)*
        $(.. $(#[$other_doc:meta])* $other:ident(String),)?
    }) => {
        $(#[$about])*
        pub enum $enum {
            $($(#[$doc])* $variant,)*
            $($(#[$other_doc])* $other(String),)?
        }

        #[allow(dead_code, reason = "not every enum is listed")]
        impl $enum {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    $(Self::$other(_) => "other",)?
                }
            }
        }
    };
}
pub(crate) use named;
