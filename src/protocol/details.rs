//! What the `extdata` of a range or a call says; `docs/formats.md` describes it.

/// Each field is named once. One that is absent, or false, is not stored.
macro_rules! details {
    (
        texts { $($(#[$text_doc:meta])* $text:ident,)* }
        numbers { $($(#[$number_doc:meta])* $number:ident: $type:ty,)* }
        flags { $($(#[$flag_doc:meta])* $flag:ident,)* }
    ) => {
        /// The collector, the model and the stored form each keep a text as their own `T`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(not(agent), serde(default, expecting = "struct Extdata"))]
        pub struct DetailsOf<T> {
            /// The marker. Only the stored form has it here.
            #[cfg_attr(not(agent), serde(skip_serializing_if = "Option::is_none"))]
            pub message: Option<T>,
            $(
                $(#[$text_doc])*
                #[cfg_attr(not(agent), serde(skip_serializing_if = "Option::is_none"))]
                pub $text: Option<T>,
            )*
            $(
                $(#[$number_doc])*
                #[cfg_attr(not(agent), serde(skip_serializing_if = "Option::is_none"))]
                pub $number: Option<$type>,
            )*
            $(
                $(#[$flag_doc])*
                #[cfg_attr(not(agent), serde(skip_serializing_if = "std::ops::Not::not"))]
                pub $flag: bool,
            )*
        }

        impl<T> Default for DetailsOf<T> {
            fn default() -> Self {
                Self { message: None, $($text: None,)* $($number: None,)* $($flag: false,)* }
            }
        }

        impl<T> DetailsOf<T> {
            /// Those that it has, but for the marker.
            #[allow(dead_code, reason = "only the collector compares whole details")]
            pub fn each_text(&self, mut take: impl FnMut(&T)) {
                $(self.$text.iter().for_each(&mut take);)*
            }

            /// The same with its texts in another form, and without the marker.
            pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> DetailsOf<U> {
                DetailsOf {
                    message: None,
                    $($text: self.$text.as_ref().map(&mut convert),)*
                    $($number: self.$number,)*
                    $($flag: self.$flag,)*
                }
            }
        }
    };
}

details! {
    texts {
        overload,
        layer,
        shapes,
        dtypes,
        /// Only if some input is broadcast, or is not dense.
        strides,
        /// Integers, truth values and lists of them, for the operators that `scalars` names.
        scalars,
        /// `file:line`. The file has its folders, where it lies below the script's or a library's.
        source,
        /// The innermost line of the user's own code, in the form of `source`.
        user_source,
        /// The line at which the thread spent a long time outside any operator, since the start or end
        /// of the last range.
        stalled_at,
        /// The name of a collective's process group.
        group,
        /// The function that is being compiled: `forward (model.py:12)`.
        compiled,
        /// Why it is compiled again.
        reason,
    }
    numbers {
        /// A collective's payload: the larger of its inputs and its outputs.
        bytes: u64,
        /// How many ranks the process group has.
        group_size: u32,
        /// When ncu measures only some calls, those that are alike share this.
        call_kind: u32,
    }
    flags {
        /// A program's own NVTX or ROCTX range.
        annotation,
        /// The process ended inside this range.
        unfinished,
        /// A backward node whose forward operator is not known.
        unpaired,
        autotuning,
        /// It ran outside the window, and is kept only as the owner of a graph's work.
        capture_only,
        /// ncu did not measure it, so its kernels are those of another call of its kind.
        passed_over,
        /// rocprof-compute's `Backend` column said so.
        unknown_backend,
    }
}

impl<T> DetailsOf<T> {
    /// All that is known of an operator's inputs, unless it has no shapes.
    pub fn inputs(&self) -> Option<[&Option<T>; 5]> {
        let all = [
            &self.overload,
            &self.shapes,
            &self.dtypes,
            &self.strides,
            &self.scalars,
        ];
        self.shapes.is_some().then_some(all)
    }
}
