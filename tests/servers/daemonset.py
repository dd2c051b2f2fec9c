"""daemonset.py MANIFEST: prints the arguments of `podman run` that give what a kubelet gives its pod."""

import sys

import yaml

with open(sys.argv[1]) as file:
    pod = yaml.safe_load(file)["spec"]["template"]["spec"]
[container] = pod["containers"]
security = container["securityContext"]

# A pod has no seccomp filter unless it asks for one.
assert "seccompProfile" not in security
print("--security-opt seccomp=unconfined")
if pod["hostPID"]:
    print("--pid host")
if security["readOnlyRootFilesystem"]:
    print("--read-only --read-only-tmpfs=false")
if not security["allowPrivilegeEscalation"]:
    print("--security-opt no-new-privileges")
for verb, names in security["capabilities"].items():
    print(f"--cap-{verb}", ",".join(names))
paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
for mount in container["volumeMounts"]:
    mode = "ro" if mount.get("readOnly") else "rw"
    print("--volume", f"{paths[mount['name']]}:{mount['mountPath']}:{mode}")
print(container["image"], *container["args"])
