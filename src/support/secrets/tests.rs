use proptest::prelude::*;

use super::*;

/// `¦` parts the words, and `«»` are around each secret.
const COMMANDS: [&str; 36] = [
    "python¦a.py¦--hf-token¦«abc»¦--lr¦3",
    "a.py¦--api_key=«abc»¦--apiKey¦«abc»¦-password¦«-abc»¦--db-pass¦«1234»",
    "env¦HF_TOKEN=«abc»¦PGPASSWORD=«a;b»¦AWS_SECRET_ACCESS_KEY=«a/b+c»¦python",
    "a.py¦a.b.password=«abc»¦+wandb.key=«abc»¦++x.token='«a b»'¦lr=3",
    "a.py¦SECRET_KEY_BASE=«abc»¦OPENAI_API_KEY_2=«abc»¦--api-keys¦«a,b»",
    "a.py¦HF_TOKEN_PROD=«abc»¦--token-hf=«a1b2c3d4e5f6a7b8c9»¦WANDB.API_KEY¦«a1b2c3d4e5f6a7b8c9»",
    "sh¦-c¦HF_TOKEN=«abc» python a.py --token «abc» --secret '«a b»' && ls",
    "bash¦-lc¦export KEY=\"«a \\\" b»\"; a --password «a\\ b»; b --token \\\n «abc»",
    r#"a.py¦--config¦{"api_key": "«a b»", "n": 1, "password":«123»,"keys":2}"#,
    r#"sh¦-c¦a --config "{\"token\": \"«abc»\", \"n\": 1}""#,
    r#"a.py¦--config¦{"api_keys": [«"a", "b"»], "n": 1}"#,
    "a.py¦--config¦{'secret': '«abc»'}¦{user: me, password: «abc»}",
    "python¦-c¦login(token='«abc»'); os.environ['HF_TOKEN'] = \"«abc»\"",
    "curl¦-H¦Authorization: Bearer «abc»¦-H¦X-Api-Key: «abc»¦url",
    "sh¦-c¦curl -H 'Authorization: Basic «YTpi»' -u me:«abc» url",
    r#"a.py¦--headers¦{"Authorization": "«Bearer abc»"}"#,
    "a.py¦--header=Authorization:«abc»",
    "a.py¦--db¦postgres://me:«abc»@host:5432/db¦redis://:«a@b»@host/0",
    "a.py¦s3://me:«a/b+c»@bucket/x¦https://me@x.org:«abc»@host/repo@main",
    "a.py¦https://«a1b2c3d4e5f6a7b8c9»@host/x",
    "a.py¦--url=https://host/x?a=1&token=«abc»&X-Amz-Signature=«abc»&sig=«a%2F»#top",
    "a.py¦--set¦a=1,auth_token=«abc»",
    "a.py¦«hf_abcdefghijklmnopqrstuvwxyzABCDEFGH»¦--x=«sk-proj-abcdefghij_klmnopqrstuv»",
    "a.py¦«ghp_abcdefghijklmnopqrstuvwxyz»¦«AKIAABCDEFGHIJKLMNOP»",
    "a.py¦«eyJabcdefghi.abcdefghi.abc»¦https://hooks.slack.com/services/«T0/B0/abc»",
    "wandb¦login¦«0123456789012345678901234567890123456789»",
    "a.py¦--max-tokens¦100¦--tokenizer¦gpt2¦--max_new_tokens=5¦--num-token¦7¦MAX_TOKEN_RATE=7",
    "a.py¦--eos-token¦</s>¦--pad_token_id¦0¦--sort-key¦length¦--token-dropout¦0.1",
    "a.py¦--password-file¦/run/p¦--token-env¦HF_TOKEN¦--key-dim¦64¦--monkey¦yes",
    "a.py¦--use-auth-token¦--lr¦3¦--auth¦-v¦--token¦false¦--no-auth¦data",
    "python¦-u¦a.py¦ssh://git@host/x¦http://host:8080/repo@main¦hf://org/model@v1",
    "a.py¦--task-name¦task-abcdefghijklmnopqrstuvwxyz¦--keys¦q,k,v¦--bypass¦1",
    "cannot read secrets: No such file; the token ran out",
    "wrote out/key=3/trace.json and at::key::get",
    "process 7 (python a.py --token «abc») is not recorded",
    "",
];

fn without_secrets(marked: &str) -> String {
    compile("«[^»]*»").replace_all(marked, MASK).into_owned()
}

#[test]
fn secrets_are_masked_and_all_else_is_kept() {
    let mut wrong = Vec::new();
    for command in COMMANDS {
        for gap in ["\0", " "] {
            let marked = command.replace('¦', gap);
            let (masked, expected) = (
                mask(&marked.replace(['«', '»'], "")),
                without_secrets(&marked),
            );
            if masked != expected || mask(&masked) != masked {
                wrong.push([masked, expected]);
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_word_is_masked_whole() {
    let words = ["a", "--password", "a b", "--token=c d", "KEY=e f", "g"].map(String::from);
    let expected = ["a", "--password", "***", "--token=***", "KEY=***", "g"];
    assert_eq!(mask_words(&words), expected);
    assert_eq!(mask_words(&[]), [""; 0]);
}

/// Earlier exports hold a command that was split at every space.
#[test]
fn a_command_that_was_split_at_its_spaces_keeps_no_secret() {
    for command in COMMANDS {
        let marked = command.replace('¦', " ");
        let marked = compile("«([^» ]*)»").replace_all(&marked, "«${1}ZZ»");
        let plain = marked.replace(['«', '»'], "");
        let words: Vec<_> = plain.split_whitespace().map(String::from).collect();
        let masked = mask_words(&words).join(" ");
        assert!(!masked.contains("abcZZ"), "{masked}");
    }
}

#[test]
fn time_grows_no_faster_than_the_text() {
    for piece in [
        "a_token_x=",
        "a://b:",
        "token=true ",
        "key:\"",
        "-u a",
        "--key -",
    ] {
        let started = std::time::Instant::now();
        mask(&piece.repeat(10_000));
        assert!(started.elapsed().as_secs() < 10, "{piece}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_flags_value_is_masked_whatever_it_holds(value in "[a-c:'\"\\[](é|[ -~]){0,12}", flag in "--token(=|\0)") {
        let masked = mask(&format!("a\0{flag}{value}ZZ\0b"));
        prop_assert!(!masked.contains("ZZ"), "{masked:?}");
    }
}
