//! Rewrites the registry or repository of containers' images.

use federate_api::ImageRewrite;
use serde_json::Value;

type Expand<'a> = &'a dyn Fn(&str) -> Result<String, String>;

/// Rewrites every list of containers in an object, wherever its kind keeps them.
pub fn rewrite_all(value: &mut Value, rewrites: &[ImageRewrite], expand: Expand<'_>) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| rewrite_all(item, rewrites, expand)),
        Value::Object(fields) => {
            fields.iter_mut().try_for_each(|(name, inner)| match (name.as_str(), inner) {
                ("containers" | "initContainers", Value::Array(containers)) => {
                    for image in containers.iter_mut().filter_map(|container| container.get_mut("image")) {
                        if let Some(new) =
                            image.as_str().map(|old| rewrite(old, rewrites, expand)).transpose()?.flatten()
                        {
                            *image = new.into();
                        }
                    }
                    Ok(())
                }
                (_, inner) => rewrite_all(inner, rewrites, expand),
            })
        }
        _ => Ok(()),
    }
}

/// An image's name with the registry and the repository that a container runtime assumes.
fn in_full(image: &str) -> String {
    let is_registry =
        |part: &str| part.contains(['.', ':']) || part == "localhost" || part.contains(char::is_uppercase);
    let (registry, path) =
        image.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or(("docker.io", image));
    match registry {
        "docker.io" | "index.docker.io" if path.contains('/') => format!("docker.io/{path}"),
        "docker.io" | "index.docker.io" => format!("docker.io/library/{path}"),
        _ => image.to_owned(),
    }
}

/// `None` if no entry matches. An entry matches whole parts of a name, with or without a slash at its end.
fn rewrite(image: &str, rewrites: &[ImageRewrite], expand: Expand<'_>) -> Result<Option<String>, String> {
    let full = in_full(image);
    for ImageRewrite { from, to } in rewrites {
        let Some(rest) = full.strip_prefix(expand(from)?.trim_end_matches('/')) else { continue };
        // A colon before a slash is a registry's port.
        let is_whole_name = rest.is_empty() || (rest.starts_with([':', '@']) && !rest.contains('/'));
        if rest.starts_with('/') || (is_whole_name && !from.ends_with('/')) {
            return Ok(Some(format!("{}{rest}", expand(to)?.trim_end_matches('/'))));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn rewritten(image: &str, from: &str, to: &str) -> Option<String> {
        rewrite(image, &[ImageRewrite { from: from.into(), to: to.into() }], &|text| Ok(text.into())).unwrap()
    }

    #[test]
    fn only_whole_parts_of_the_full_name_match() {
        for (image, from, wanted) in [
            ("web:1", "docker.io/", Some("eu.example/library/web:1")),
            ("team/web", "docker.io", Some("eu.example/team/web")),
            ("index.docker.io/web", "docker.io/library/", Some("eu.example/web")),
            ("a.example/web@sha256:00", "a.example/web", Some("eu.example@sha256:00")),
            ("a.example/webs:1", "a.example/web", None),
            ("a.example:5000/web", "a.example", None),
            ("a.example.org/web", "a.example", None),
            ("localhost/web", "docker.io/", None),
        ] {
            assert_eq!(rewritten(image, from, "eu.example/").as_deref(), wanted, "{image}");
        }
    }

    #[test]
    fn init_containers_are_rewritten_and_other_fields_are_not() {
        let pod = |image: &str| json!({"spec": {"jobTemplate": {"initContainers": [{"image": image}], "image": "web"}}});
        let (mut object, rewrites) =
            (pod("web"), [ImageRewrite { from: "docker.io/library".into(), to: "m".into() }]);
        rewrite_all(&mut object, &rewrites, &|text| Ok(text.into())).unwrap();
        assert_eq!(object, pod("m/web"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_tag_or_digest_is_kept(name in "([a-z]{1,3}/){0,2}[a-z]{1,3}", version in "(:[a-z0-9.]{1,4})?(@sha256:[0-9a-f]{4})?") {
            let new = rewritten(&format!("{name}{version}"), "docker.io/", "eu.example/").unwrap();
            let kept = format!("/{name}{version}");
            prop_assert!(new.starts_with("eu.example/") && new.ends_with(&kept), "{}", new);
        }
    }
}
