//! Kubernetes's names for containers, from the names of the kubelet's logs.

use std::fs;
use std::path::Path;

use palpatine_profile::Labels;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Pods {
    /// By the first 12 digits of the container's id.
    containers: FxHashMap<String, Labels>,
    /// By the pod's uid, without its hyphens.
    pods: FxHashMap<String, Labels>,
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

fn labels(namespace: &str, pod: &str, container: Option<&str>) -> Labels {
    let all = [("namespace", Some(namespace)), ("pod", Some(pod)), ("container", container)];
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

impl Pods {
    /// `logs` has `containers/POD_NAMESPACE_CONTAINER-ID.log` and `pods/NAMESPACE_POD_UID/CONTAINER/`.
    pub fn read(logs: &Path) -> Self {
        let container = |name: String| {
            let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
            let [pod, namespace, container] =
                names.split('_').collect::<Vec<_>>().try_into().ok()?;
            Some((id.get(..12)?.to_owned(), labels(namespace, pod, Some(container))))
        };
        let pod = |name: String| {
            let [namespace, pod, uid] = name.split('_').collect::<Vec<_>>().try_into().ok()?;
            let containers: Vec<String> = names(&logs.join("pods").join(&name)).collect();
            let only = containers.first().filter(|_| containers.len() == 1);
            Some((uid.replace('-', ""), labels(namespace, pod, only.map(String::as_str))))
        };
        Self {
            containers: names(&logs.join("containers")).filter_map(container).collect(),
            pods: names(&logs.join("pods")).filter_map(pod).collect(),
        }
    }

    /// The names for a process with these labels.
    pub fn find(&self, process: &Labels) -> Option<&Labels> {
        let pod = || {
            let mut parts = process.get("cgroup")?.split('/');
            parts.find_map(|part| {
                self.pods.get(
                    &part.trim_end_matches(".slice").rsplit_once("pod")?.1.replace(['-', '_'], ""),
                )
            })
        };
        self.containers.get(process.get("container_id")?).or_else(pod)
    }
}
