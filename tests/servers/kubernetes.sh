#!/bin/bash
# Starts a cluster of one node, in a system of `boot.sh`. It needs the key `key.pem`, and the image
# `localhost/debian` in podman. Afterwards `kubectl` reaches it.
set -e
mkdir -p /etc/kubernetes ~/.kube /var/log/{pods,containers}
cp key.pem /etc/kubernetes
cd /etc/kubernetes
ip address add 10.99.0.1/32 dev lo
start() { systemd-run --quiet --unit "$1" --same-dir -p Restart=always "$(which "$1")" "${@:2}"; }

echo 'test,admin,1,system:masters' > tokens
kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
kubectl config set-credentials admin --token test
kubectl config set-context test --cluster test --user admin
kubectl config use-context test
start etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
    --advertise-address 10.99.0.1 --cert-dir certificates --token-auth-file tokens \
    --service-cluster-ip-range 10.99.1.0/24 --service-account-issuer test \
    --service-account-key-file key.pem --service-account-signing-key-file key.pem
until kubectl get --raw /readyz &> /dev/null; do (( SECONDS < 120 )); sleep 0.5; done
for part in controller-manager scheduler; do
    start kube-$part --kubeconfig ~/.kube/config --leader-elect=false --secure-port 0
done

cat > /etc/cni/net.d/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.99.2.0/24"}}]}
END
cat > /etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni" }
END
systemctl start containerd
printf 'FROM localhost/debian\nENTRYPOINT ["sleep", "infinity"]\n' | podman build -q -t pause -f - certificates
for image in localhost/{pause,debian} docker.io/library/palpatine; do
    podman save $image | ctr --namespace k8s.io images import -
done

cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
evictionHard: { nodefs.available: 0%, imagefs.available: 0% }
imageGCHighThresholdPercent: 100
END
# A kubelet insists on the kernel's log and on some of its settings, so it gets files in their place.
touch /dev/kmsg
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    echo 0 > ${setting##*/}
    mount --bind ${setting##*/} /proc/sys/$setting
done
start kubelet --config kubelet.yaml --kubeconfig ~/.kube/config --node-ip 10.99.0.1
