//! How a table is declared, and how each type of ours is stored in a column.

use anyhow::{Context, Result, ensure};
use parquet::basic::{ConvertedType, Repetition};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::reader::RowGroupReader;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// So many rows are encoded or decoded at a time, which stay in the processor's cache.
const BATCH_ROWS: usize = 4096;

type Stored<T> = <<T as Cell>::Type as DataType>::T;
pub type GroupWriter<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

pub trait Cell: Sized {
    type Type: DataType;
    const MEANING: ConvertedType = ConvertedType::NONE;
    /// What a null stands for, if the column may have one.
    const NULL: Option<Self> = None;

    fn store(&self) -> Option<Stored<Self>>;
    fn load(stored: Stored<Self>) -> Result<Self>;
}

/// A value that is stored as JSON in a string.
#[derive(Clone, Default, Serialize, serde::Deserialize)]
pub struct Json<T>(pub T);

macro_rules! cells {
    ($($ours:ty as $type:ty, $meaning:ident: $store:expr, $load:expr;)*) => {$(
        impl Cell for $ours {
            type Type = $type;
            const MEANING: ConvertedType = ConvertedType::$meaning;

            fn store(&self) -> Option<Stored<Self>> {
                Some(($store as fn(&Self) -> Stored<Self>)(self))
            }

            fn load(stored: Stored<Self>) -> Result<Self> {
                ($load as fn(Stored<Self>) -> Result<Self>)(stored)
            }
        }
    )*};
}

// Integers are signed, as engines compute badly with others. The bits stay as they are.
cells! {
    u64 as Int64Type, NONE: |it| it.cast_signed(), |it| Ok(it.cast_unsigned());
    u32 as Int64Type, NONE: |&it| it.into(), |it| Ok(it.try_into()?);
    f64 as DoubleType, NONE: |&it| it, Ok;
    bool as BoolType, NONE: |&it| it, Ok;
    String as ByteArrayType, UTF8: |it| it.as_str().into(), |it| Ok(it.as_utf8()?.to_owned());
    ByteArray as ByteArrayType, UTF8: ByteArray::clone, Ok;
}

impl<T: Cell> Cell for Option<T> {
    type Type = T::Type;
    const MEANING: ConvertedType = T::MEANING;
    const NULL: Option<Self> = Some(None);

    fn store(&self) -> Option<Stored<T>> {
        self.as_ref()?.store()
    }

    fn load(stored: Stored<T>) -> Result<Self> {
        T::load(stored).map(Some)
    }
}

impl<T: Serialize + DeserializeOwned> Cell for Json<T> {
    type Type = ByteArrayType;
    const MEANING: ConvertedType = ConvertedType::UTF8;

    fn store(&self) -> Option<ByteArray> {
        let text = serde_json::to_vec(&self.0).expect("its keys are texts or numbers");
        Some(text.into())
    }

    fn load(stored: ByteArray) -> Result<Self> {
        Ok(Self(serde_json::from_slice(stored.data())?))
    }
}

/// How a column's values are laid out before zstd gets them. Readers need not know.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// For values that are near the ones before them.
    Delta,
    /// For values that repeat with each step of a program. Packed bits would hide that from zstd.
    Plain,
}

pub fn column<T: Cell>(name: &str) -> Type {
    let repetition = match T::NULL {
        Some(_) => Repetition::OPTIONAL,
        None => Repetition::REQUIRED,
    };
    Type::primitive_type_builder(name, T::Type::get_physical_type())
        .with_repetition(repetition)
        .with_converted_type(T::MEANING)
        .build()
        .expect("each meaning fits its type")
}

/// Writes the group's next column.
pub fn write<'a, T: Cell + 'a>(
    group: &mut GroupWriter,
    mut cells: impl ExactSizeIterator<Item = &'a T>,
) -> Result<()> {
    let mut column = group.next_column()?.context("it has no further column")?;
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    while cells.len() > 0 {
        levels.clear();
        values.clear();
        for stored in cells.by_ref().take(BATCH_ROWS).map(T::store) {
            levels.extend(T::NULL.map(|_| i16::from(stored.is_some())));
            values.extend(stored);
        }
        let levels = T::NULL.map(|_| &levels[..]);
        (column.typed::<T::Type>()).write_batch(&values, levels, None)?;
    }
    Ok(column.close()?)
}

/// A group's column, as it is read.
pub struct Column<T: Cell> {
    name: &'static str,
    reader: ColumnReaderImpl<T::Type>,
    /// Of all rows, and of those that have been read.
    rows: [usize; 2],
}

impl<T: Cell> Column<T> {
    /// Columns are found by name, so that a later release may add some.
    pub fn open(group: &dyn RowGroupReader, name: &'static str) -> Result<Self> {
        let mut columns = group.metadata().columns().iter();
        let index = columns.position(|it| *it.column_descr().self_type() == column::<T>(name));
        let index =
            index.with_context(|| format!("it has no column `{name}` of the right type"))?;
        let open = || {
            let reader = T::Type::get_column_reader(group.get_column_reader(index)?);
            anyhow::Ok(Self {
                name,
                reader: reader.context("it has another type")?,
                rows: [group.metadata().num_rows().try_into()?, 0],
            })
        };
        open().with_context(|| not_valid(name))
    }

    /// The next cells. It is empty after the last.
    pub fn batch(&mut self) -> Result<Vec<T>> {
        self.decode().with_context(|| not_valid(self.name))
    }

    fn decode(&mut self) -> Result<Vec<T>> {
        let [all, done] = self.rows;
        let rows = BATCH_ROWS.min(all - done);
        let (mut levels, mut values) = (Vec::new(), Vec::with_capacity(rows));
        let (found, ..) = (self.reader).read_records(rows, Some(&mut levels), None, &mut values)?;
        ensure!(found == rows, "it has {} of {all} rows", done + found);
        self.rows[1] += rows;
        let mut values = values.into_iter().map(T::load);
        if T::NULL.is_none() {
            return values.collect();
        }
        let cell = |level| {
            if level == 0 {
                T::NULL.map(Ok)
            } else {
                values.next()
            }
        };
        levels.into_iter().filter_map(cell).collect()
    }
}

fn not_valid(name: &str) -> String {
    format!("its column `{name}` is not valid")
}

/// A row of a table. Each file also has the column `process`, which is alike in all its rows.
pub trait Row: Sized {
    const TABLE: &str;

    fn columns() -> Vec<(Type, Packing)>;
    fn write(rows: &[Self], group: &mut GroupWriter) -> Result<()>;
    fn read(group: &dyn RowGroupReader, take: impl FnMut(Self) -> Result<()>) -> Result<()>;
}

/// Declares rows. Each field is a column of its name.
macro_rules! tables {
    ($($(#[$about:meta])* $row:ident in $table:literal {
        $($(#[$doc:meta])* $column:ident: $type:ty = $packing:ident,)*
    })*) => {$(
        $(#[$about])*
        pub struct $row {
            $($(#[$doc])* pub $column: $type,)*
        }

        impl cells::Row for $row {
            const TABLE: &str = $table;

            fn columns() -> Vec<(parquet::schema::types::Type, cells::Packing)> {
                vec![$((cells::column::<$type>(stringify!($column)), cells::Packing::$packing),)*]
            }

            fn write(rows: &[Self], group: &mut cells::GroupWriter) -> anyhow::Result<()> {
                $(cells::write(group, rows.iter().map(|row| &row.$column))?;)*
                Ok(())
            }

            fn read(
                group: &dyn parquet::file::reader::RowGroupReader,
                mut take: impl FnMut(Self) -> anyhow::Result<()>,
            ) -> anyhow::Result<()> {
                $(let mut $column = cells::Column::<$type>::open(group, stringify!($column))?;)*
                loop {
                    $(let mut $column = $column.batch()?.into_iter();)*
                    if $($column.len() == 0)&&* {
                        return Ok(());
                    }
                    std::iter::from_fn(|| Some(Self { $($column: $column.next()?,)* }))
                        .try_for_each(&mut take)?;
                }
            }
        }
    )*};
}
pub(super) use tables;
