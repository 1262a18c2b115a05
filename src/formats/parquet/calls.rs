//! A marker's call counts: `7/1/85` in a file, and the varints of [`crate::trace::take_numbers`] in the model.

use anyhow::{Context, Result};
use parquet::data_type::ByteArray;
use prost::encoding::{decode_varint, encode_varint};

use crate::protocol::marker::push_number;

/// It keeps the last counts in both forms, as the next range mostly has them too.
pub struct Calls {
    list: Vec<u8>,
    text: ByteArray,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            list: Vec::new(),
            text: "".into(),
        }
    }
}

impl Calls {
    pub fn text(&mut self, list: &[u8]) -> ByteArray {
        if self.list != list {
            list.clone_into(&mut self.list);
            let (mut rest, mut text) = (list, String::with_capacity(4 * list.len()));
            while !rest.is_empty() {
                let count = decode_varint(&mut rest).expect("`take_numbers` wrote it");
                push_number(&mut text, count);
                text.push_str(if rest.is_empty() { "" } else { "/" });
            }
            self.text = text.into_bytes().into();
        }
        self.text.clone()
    }

    pub fn list(&mut self, text: ByteArray) -> Result<&[u8]> {
        if self.text != text {
            self.list.clear();
            for count in text.as_utf8()?.split_terminator('/') {
                let number = count.parse().ok().filter(|&number| number > 0);
                let number = number.with_context(|| format!("`{count:.40}` is no call count"))?;
                encode_varint(number, &mut self.list);
            }
            self.text = text;
        }
        Ok(&self.list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_come_back_and_other_text_is_refused() {
        let (mut reader, mut writer) = (Calls::default(), Calls::default());
        for text in ["", "7/1/300", "7/1/300", "18446744073709551615", ""] {
            let again = writer.text(reader.list(text.into()).unwrap());
            assert_eq!(again.as_utf8().unwrap(), text);
        }
        for text in ["0", "1//2", "-1", "x"] {
            let error = Calls::default().list(text.into()).unwrap_err();
            assert!(error.to_string().ends_with("is no call count"));
        }
    }
}
