//! Kubernetes's names for containers, from the names of the kubelet's logs. Reading those needs
//! neither the API server nor a container runtime's socket.

use std::fs;
use std::path::Path;

use palpatine_profile::Labels;
use rustc_hash::FxHashMap;

/// The digits of a container's id that the label `container_id` has.
const SHORT_ID: usize = 12;

/// What Kubernetes calls a container.
pub struct Names {
    namespace: String,
    pod: String,
    /// `None` if only the pod is known, and it doesn't have exactly one container.
    container: Option<String>,
}

impl Names {
    pub fn has_container(&self) -> bool {
        self.container.is_some()
    }

    /// Adds the names to a process's labels.
    pub fn add_to(&self, labels: &mut Labels) {
        labels.insert("namespace".into(), self.namespace.clone());
        labels.insert("pod".into(), self.pod.clone());
        if let Some(container) = &self.container {
            labels.insert("container".into(), container.clone());
            // Unlike the container's id, this name outlasts a restart and is the same on every
            // node.
            labels.insert("service".into(), format!("{}/{container}", self.namespace));
        }
    }
}

/// The node's containers and pods at one moment.
#[derive(Default)]
pub struct Pods {
    /// By the first [`SHORT_ID`] digits of the container's id.
    by_container_id: FxHashMap<String, Names>,
    /// By the pod's uid, without its hyphens.
    by_pod_uid: FxHashMap<String, Names>,
}

impl Pods {
    /// Lists `containers` and `pods` in the kubelet's folder of logs. Both are missing on a machine
    /// without Kubernetes, and the result is then empty.
    pub fn read(logs: &Path) -> Self {
        let containers = file_names(&logs.join("containers"));
        let pods = logs.join("pods");
        Self {
            by_container_id: containers.filter_map(|name| parse_container_log(&name)).collect(),
            by_pod_uid: file_names(&pods)
                .filter_map(|name| read_pod_folder(&pods, &name))
                .collect(),
        }
    }

    /// The names for a process with these labels. Only a process in a container has any.
    pub fn find(&self, process: &Labels) -> Option<&Names> {
        let container = self.by_container_id.get(process.get("container_id")?);
        container.or_else(|| self.pod_of_cgroup(process.get("cgroup")?))
    }

    /// A pod's cgroup is `podUID` with the cgroupfs driver, and `kubepods-…-podUID.slice` with
    /// systemd's, which writes the uid's hyphens as underscores.
    fn pod_of_cgroup(&self, cgroup: &str) -> Option<&Names> {
        cgroup.split('/').find_map(|part| {
            let (_, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
            self.by_pod_uid.get(&uid.replace(['-', '_'], ""))
        })
    }
}

/// The short id and the names in `POD_NAMESPACE_CONTAINER-ID.log`.
fn parse_container_log(name: &str) -> Option<(String, Names)> {
    let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = three_fields(names)?;
    Some((id.get(..SHORT_ID)?.into(), Names { namespace, pod, container: Some(container) }))
}

/// The uid and the names of the folder `NAMESPACE_POD_UID`, which has a folder for each container.
fn read_pod_folder(pods: &Path, name: &str) -> Option<(String, Names)> {
    let [namespace, pod, uid] = three_fields(name)?;
    let mut containers: Vec<String> = file_names(&pods.join(name)).collect();
    let container = if containers.len() == 1 { containers.pop() } else { None };
    Some((uid.replace('-', ""), Names { namespace, pod, container }))
}

/// Kubernetes allows no underscore in these names, so the kubelet joins them with one.
fn three_fields(name: &str) -> Option<[String; 3]> {
    name.split('_').map(String::from).collect::<Vec<_>>().try_into().ok()
}

fn file_names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_named_by_its_id_or_else_by_its_pod() {
        let logs = tempfile::tempdir().unwrap();
        for path in [
            "containers/web-1_prod_app-0123456789abcdef.log",
            "pods/prod_db-0_aa-bb/postgres",
            "pods/prod_pair_cc-dd/first",
            "pods/prod_pair_cc-dd/second",
        ] {
            fs::create_dir_all(logs.path().join(path)).unwrap();
        }
        let pods = Pods::read(logs.path());
        let names = |id: &str, cgroup: &str| {
            let process = [("container_id".into(), id.into()), ("cgroup".into(), cgroup.into())];
            let mut labels = Labels::new();
            pods.find(&process.into())?.add_to(&mut labels);
            Some(labels.into_values().collect::<Vec<_>>().join(" "))
        };
        assert_eq!(names("0123456789ab", "/").unwrap(), "app prod web-1 prod/app");
        let by_systemd = "/kubepods.slice/kubepods-podaa_bb.slice/x.scope";
        assert_eq!(names("other", by_systemd).unwrap(), "postgres prod db-0 prod/postgres");
        assert_eq!(names("other", "/kubepods/podcc-dd/x").unwrap(), "prod pair");
        assert_eq!(names("other", "/docker/x"), None);
    }
}
