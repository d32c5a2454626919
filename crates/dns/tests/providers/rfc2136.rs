//! RFC 2136 against BIND, and against a scripted server for what BIND never sends.

use std::{
    fmt::Debug,
    fs,
    process::Command,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use federate_dns::{
    Change, Error, Kind, Provider,
    providers::{Rfc2136, TsigKey},
};
use hickory_proto::{
    op::{Message, OpCode, ResponseCode},
    rr::{
        self, RData, Record, TSigner,
        rdata::{
            A, SOA,
            tsig::{TSIG, TsigAlgorithm, make_tsig_record},
        },
    },
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    bind::{Bind, LOCKED_ZONE},
    conformance,
    embedded::change,
};

/// The bytes of `not a secret`.
const SECRET: &str = "bm90IGEgc2VjcmV0";

fn key_text(name: &str, algorithm: &str, secret: &str) -> String {
    format!("key \"{name}\" {{\n\talgorithm {algorithm};\n\tsecret \"{secret}\";\n}};\n")
}

fn provider(server: impl ToString, zone: &str, key: &str) -> Rfc2136 {
    Rfc2136::new(server.to_string(), zone.parse().unwrap(), TsigKey::parse(key).unwrap())
}

fn client(bind: &Bind, zone: &str) -> Rfc2136 {
    provider(bind.address(), zone, &fs::read_to_string(bind.key_file()).unwrap())
}

/// Adds records as someone else would.
fn nsupdate(bind: &Bind, records: &[&str]) {
    let adds: String = records.iter().map(|record| format!("update add {record}\n")).collect();
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, format!("server 127.0.0.1 {}\nzone z.test\n{adds}send\n", bind.address().port()))
        .unwrap();
    let done =
        Command::new("nsupdate").args(["-v", "-k"]).arg(bind.key_file()).arg(script.path()).output().unwrap();
    assert!(done.status.success(), "{done:?}");
}

#[track_caller]
fn assert_fails(result: Result<impl Debug, Error>, variant: &str, part: &str) {
    let error = format!("{:?}", result.unwrap_err());
    assert!(error.starts_with(variant) && error.contains(part) && !error.contains(SECRET), "{error}");
}

#[test]
fn key_files_are_read_and_their_secrets_never_shown() {
    for algorithm in ["hmac-sha256", "hmac-sha384", "HMAC-SHA512"] {
        let key = TsigKey::parse(&key_text("federate", algorithm, SECRET)).unwrap();
        assert_eq!(format!("{key:?}"), r#"TsigKey { name: "federate.", .. }"#);
    }
    TsigKey::parse("# a\nkey k. /* b */ {secret \"//8=\";algorithm \"hmac-sha256\";}; // c").unwrap();
    let good = key_text("k", "hmac-sha256", SECRET);
    for (text, why) in [
        (String::new(), "exactly one"),
        (SECRET.into(), "exactly one"),
        (good.repeat(2), "exactly one"),
        (format!("key k {{ secret \"{SECRET}"), "not closed"),
        (key_text("a b", "hmac-sha256", SECRET), "no DNS name"),
        (key_text("k", "hmac-md5", SECRET), "algorithm other than"),
        (key_text("k", SECRET, "hmac-sha256"), "algorithm other than"),
        (key_text("k", "hmac-sha256", &format!("{SECRET}é")), "not base64"),
        (key_text("k", "hmac-sha256", ""), "empty"),
    ] {
        assert_fails(TsigKey::parse(&text), "Misconfigured", why);
    }
}

/// A provider whose server sends one message a letter and hangs up. `s` is an SOA and `a` an address, signed in
/// upper case. `X` is an address that was changed after signing, `F` is SERVFAIL and `g` is garbage.
async fn scripted(script: &'static str) -> Rfc2136 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut bytes = vec![0; stream.read_u16().await.unwrap().into()];
        stream.read_exact(&mut bytes).await.unwrap();
        let request = Message::from_vec(&bytes).unwrap();
        let (key, apex) = (rr::Name::from_ascii("k.").unwrap(), rr::Name::from_ascii("z.test.").unwrap());
        let signer =
            TSigner::new(b"not a secret".into(), TsigAlgorithm::HmacSha512, key.clone(), 300).unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let (mut mac, mut since) = (request.signature().unwrap().data.mac.clone(), Vec::new());
        for (index, step) in script.chars().enumerate() {
            let mut reply = Message::response(request.id, OpCode::Query);
            let data = match step {
                's' | 'S' => RData::SOA(SOA::new(apex.clone(), apex.clone(), 1, 1, 1, 1, 1)),
                _ => RData::A(A::new(192, 0, 2, index as u8)),
            };
            reply.add_answer(Record::from_rdata(apex.clone(), 1, data));
            if step == 'F' {
                reply.metadata.response_code = ResponseCode::ServFail;
            }
            since.extend(reply.to_vec().unwrap());
            if step.is_uppercase() {
                let tsig = TSIG::new(TsigAlgorithm::HmacSha512, now, 300, vec![], request.id, None, vec![]);
                let signed = match index {
                    0 => signer.encode_response_tbs(&mac, &since, &tsig).unwrap(),
                    _ => {
                        [&[0, 64], &mac[..], &since, &now.to_be_bytes()[2..], &300u16.to_be_bytes()].concat()
                    }
                };
                (mac, since) = (signer.sign(&signed).unwrap(), Vec::new());
                reply.set_signature(Box::new(make_tsig_record(key.clone(), tsig.set_mac(mac.clone()))));
            }
            reply.answers[0].ttl += u32::from(step == 'X');
            let bytes = if step == 'g' { vec![0xff; 40] } else { reply.to_vec().unwrap() };
            let _ = stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat()).await;
        }
    });
    provider(address, "z.test", &key_text("k", "hmac-sha512", SECRET))
}

#[tokio::test]
async fn a_transfer_counts_only_if_it_is_whole_and_signed() {
    let sets = scripted("SaaAS").await.list().await.unwrap();
    assert_eq!(sets[0].to_string(), "z.test 1 A 192.0.2.1,192.0.2.2,192.0.2.3");
    for script in ["", "S", "SA", "SF", "Sg", "AS"] {
        assert_fails(scripted(script).await.list().await, "Unavailable", "did not transfer");
    }
    for script in ["sAS", "SAs", "SXS"] {
        assert_fails(scripted(script).await.list().await, "Misconfigured", "not signed");
    }
}

#[tokio::test]
async fn an_update_counts_only_if_its_answer_is_signed() {
    let add = ["a.z.test A 192.0.2.1"];
    assert_fails(change(&scripted("a").await, &[], &add).await, "Misconfigured", "not signed");
    assert_fails(change(&scripted("F").await, &[], &add).await, "Unavailable", "did not update");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_given_up_on_and_a_missing_port_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let key = key_text("k", "hmac-sha256", SECRET);
    assert_fails(
        provider(silent.local_addr().unwrap(), "z.test", &key).list().await,
        "Unavailable",
        "in time",
    );
    assert_fails(provider("127.0.0.1", "z.test", &key).list().await, "Misconfigured", "host:port");
}

#[tokio::test]
#[ignore = "needs BIND (Debian's bind9); .ci/run runs it"]
async fn it_conforms() {
    let bind = Bind::start("z.test");
    conformance::check(Arc::new(client(&bind, "z.test")), "z.test", 1_000).await;
}

#[tokio::test]
#[ignore = "needs BIND (Debian's bind9); .ci/run runs it"]
async fn a_wrong_setup_is_named_with_its_remedy() {
    let bind = Bind::start("z.test");
    let with_key = |name| provider(bind.address(), "z.test", &key_text(name, "hmac-sha256", SECRET));
    for (provider, zone, remedy) in [
        (with_key("federate"), "z.test", "same key name, algorithm and secret"),
        (with_key("unknown"), "z.test", "same key name, algorithm and secret"),
        (client(&bind, "missing.test"), "missing.test", "cannot create a zone"),
        (client(&bind, "sub.z.test"), "sub.z.test", "cannot create a zone"),
        (client(&bind, LOCKED_ZONE), LOCKED_ZONE, "allow the key federate"),
    ] {
        assert_fails(provider.list().await, "Misconfigured", remedy);
        assert_fails(
            change(&provider, &[], &[&format!("a.{zone} A 192.0.2.1")]).await,
            "Misconfigured",
            remedy,
        );
    }
}

#[tokio::test]
#[ignore = "needs BIND (Debian's bind9); .ci/run runs it"]
async fn what_bind_would_ignore_or_cannot_hold_is_rejected() {
    let bind = Bind::start("z.test");
    let provider = client(&bind, "z.test");
    nsupdate(&bind, &["a.z.test 1 A 192.0.2.1", "a.z.test 1 MX 1 mx.example", "c.z.test 1 CNAME a.z.test"]);
    let before = provider.list().await.unwrap();
    let addresses =
        |count| (0..count).fold("b.z.test AAAA".to_owned(), |line, n| format!("{line} 2001:db8::{n}"));
    for (remove, add, why) in [
        (&["a.z.test A 192.0.2.1"][..], &["a.z.test CNAME c.z.test"][..], "in the way"),
        (&[], &["c.z.test A 192.0.2.1"], "in the way"),
        (&[], &["z.test CNAME c.z.test"], "in the way"),
        (&[], &["b.z.test CNAME c.z.test", "b.z.test A 192.0.2.1"], "clashes"),
        (&[], &["b.example A 192.0.2.1"], "not in the zone"),
        (&[], &["a_b.z.test A 192.0.2.1"], "check-names"),
        (&[], &[&addresses(101)], "max-records-per-type"),
        (&[], &[&addresses(2_000)], "64 kB"),
    ] {
        assert_fails(change(&provider, remove, add).await, "Rejected", why);
        assert_eq!(provider.list().await.unwrap(), before);
    }
}

#[tokio::test]
#[ignore = "needs BIND (Debian's bind9); .ci/run runs it"]
async fn odd_records_hide_nothing_and_can_be_removed_as_listed() {
    let bind = Bind::start("z.test");
    let provider = client(&bind, "z.test");
    let original = provider.list().await.unwrap().len();
    nsupdate(
        &bind,
        &[
            r#"Odd.z.test 1 TXT "cut " "short\255""#,
            r"odd.z.test 1 TYPE65280 \# 0",
            r"dot\.ted.z.test 1 TXT unlisted",
            "alias.z.test 1 CNAME Web.Example.",
        ],
    );
    let mut sets = provider.list().await.unwrap();
    assert_eq!(sets.len(), original + 3);
    sets.retain(|set| matches!(set.kind, Kind::Txt | Kind::Cname));
    assert_eq!(sets[0].to_string(), "alias.z.test 1 CNAME web.example.");
    provider.apply(&[Change { name: sets[0].name.clone(), remove: sets, add: vec![] }]).await.unwrap();
    assert_eq!(provider.list().await.unwrap().len(), original + 1);
}

#[tokio::test]
#[ignore = "needs BIND (Debian's bind9); .ci/run runs it"]
async fn an_outage_passes_and_loses_nothing() {
    let mut bind = Bind::start("z.test");
    let (provider, set) = (client(&bind, "z.test"), ["a.z.test A 192.0.2.1"]);
    change(&provider, &[], &set).await.unwrap();
    let before = provider.list().await.unwrap();
    bind.stop();
    assert_fails(provider.list().await, "Unavailable", "did not transfer");
    assert_fails(change(&provider, &set, &[]).await, "Unavailable", "did not update");
    bind.restart();
    assert_eq!(provider.list().await.unwrap(), before);
    change(&provider, &set, &[]).await.unwrap();
}
