//! The numbers by which the spool tells its records apart.

use super::parts::Attribute;

macro_rules! kinds {
    ($($name:ident = $number:literal,)*) => {
        /// The low byte of a record's tag. Spools on the disk have these numbers, so none may change.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Kind {
            $($name = $number,)*
        }

        impl Kind {
            #[inline]
            pub fn of(tag: u64) -> Option<Self> {
                match tag as u8 {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Name = 1,
    Demangled = 2,
    Device = 3,
    Note = 4,
    Begin = 5,
    End = 6,
    Push = 7,
    Pop = 8,
    DueLaunch = 9,
    Launch = 10,
    Cancel = 11,
    Kernel = 12,
    Copy = 13,
    Fill = 14,
    EndWithNode = 15,
    Shapes = 16,
    Dtypes = 17,
    Source = 18,
    Enter = 19,
    Leave = 20,
    Node = 21,
    Allocation = 22,
    Wait = 23,
    WaitIfPageable = 24,
    Collective = 25,
    PopAnnotation = 26,
    UserSource = 27,
    StalledAt = 28,
    Compiled = 29,
    Reason = 30,
    PageableCopy = 31,
    Switch = 40,
    Suspend = 41,
    HandOver = 42,
}

macro_rules! attributes {
    ($($name:ident),*) => {
        impl Kind {
            pub fn of_attribute(attribute: Attribute) -> Self {
                match attribute {
                    $(Attribute::$name => Self::$name,)*
                }
            }

            pub fn attribute(self) -> Option<Attribute> {
                match self {
                    $(Self::$name => Some(Attribute::$name),)*
                    _ => None,
                }
            }
        }
    };
}

attributes!(
    Shapes, Dtypes, Source, UserSource, Compiled, StalledAt, Reason
);
