//! Where one torch keeps what the agent reads, and the table of the releases that are known.

const TABLE: &str = include_str!("layouts.txt");

macro_rules! layout {
    ($($(#[$about:meta])* $field:ident,)*) => {
        /// What `layout.cpp` prints. A field is an offset in bytes, unless it says otherwise.
        #[derive(Clone)]
        #[repr(C)]
        pub struct Layout {
            $($(#[$about])* pub $field: usize,)*
            /// For each functionality before `BackendSelect`, its dispatch key on the first backend.
            pub first_keys: Vec<u16>,
        }

        impl Layout {
            pub fn parse(row: &str) -> Result<Self, String> {
                let first_keys = field(row, "first_keys")?.split(',').map(number);
                Ok(Self {
                    $($field: number(field(row, stringify!($field))?)?,)*
                    first_keys: first_keys.collect::<Result<_, _>>()?,
                })
            }
        }
    };
}

layout! {
    // In a `RecordFunction`.
    scope,
    thread,
    forward_thread,
    sequence,
    is_async,
    inputs,
    /// A `std::variant` of a name and a pointer to a schema.
    function,
    /// Which of the two it holds.
    function_kind,

    /// In a `FunctionSchema`.
    overload,
    /// In a `RecordFunctionCallback`.
    needs_inputs,
    /// In a `RecordFunctionTLS`. It is 0 if that has members which we do not know.
    state_enabled,
    /// The number of `DebugInfoKind::TEST_INFO_2`. It is 0 if that is an exported constant.
    debug_slot,
    /// The size of a `std::string`, which tells the two ABIs of the C++ library apart.
    string_size,

    // Values of `IValue::Tag`.
    tensor_tag,
    int_tag,
    bool_tag,
    list_tag,
    object_tag,
    capsule_tag,
    /// In a `ListImpl`.
    items,
    /// In an `ivalue::Object`.
    slots,

    /// In a `TensorImpl`.
    keys,
    // Likewise, but in bits.
    symbolic_bit,
    python_sizes_bit,
    custom_strides_bit,
    custom_sizes_bit,
    // Sets of dispatch keys.
    dense_mask,
    nested_mask,
    sparse_mask,
    /// Those that a call can go on to from `BackendSelect`.
    after_mask,
    /// How many of a set's bits stand for backends. The others stand for functionalities.
    backends,

    /// In an `OperatorEntry`.
    kernels,
    /// The size of a `KernelFunction`.
    kernel_size,
}

fn field<'a>(row: &'a str, name: &str) -> Result<&'a str, String> {
    (row.split_whitespace())
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        .ok_or_else(|| format!("the layout has no `{name}`"))
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    (text.parse()).map_err(|_| format!("the layout has `{text}` for a number"))
}

/// The table's first row that has all these words, such as `headers=0123 cxx11_abi=1`.
pub fn known(words: &str) -> Option<&'static str> {
    let fits = |row: &&str| (words.split(' ')).all(|word| row.split(' ').any(|own| own == word));
    TABLE.lines().skip(1).find(fits)
}

#[cfg(test)]
mod tests {
    use super::{Layout, TABLE, field, known};

    #[test]
    fn every_minor_release_has_a_whole_row() {
        for minor in 6..=16 {
            let row = known(&format!("release=2.{minor}.0 cxx11_abi=1")).unwrap();
            assert_eq!(Layout::parse(row).unwrap().string_size, 32);
        }
        let old_abi = known("release=2.6.0 cxx11_abi=0").unwrap();
        assert_eq!(Layout::parse(old_abi).unwrap().string_size, 8);
        assert_eq!(known("release=2.6 cxx11_abi=0"), None);
        assert_eq!(known("release=2.7.0 cxx11_abi=0"), None);
    }

    #[test]
    fn equal_headers_have_equal_layouts() {
        for row in TABLE.lines().skip(1) {
            let [headers, abi] = ["headers", "cxx11_abi"].map(|name| field(row, name).unwrap());
            let found = known(&format!("headers={headers} cxx11_abi={abi}")).unwrap();
            let [row, found] = [row, found].map(|row| row.split_once(" headers=").unwrap().1);
            assert_eq!(row, found);
        }
    }

    #[test]
    fn a_damaged_row_is_refused() {
        let row = known("release=2.11.0").unwrap();
        let error = |row: String| Layout::parse(&row).err().unwrap();
        let missing = error(row.replace(" thread=", " threads="));
        assert_eq!(missing, "the layout has no `thread`");
        assert!(error(row.replace(" scope=", " scope=-")).contains("for a number"));
    }
}
