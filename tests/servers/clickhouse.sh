#!/bin/sh
# clickhouse.sh FOLDER HTTP_PORT TCP_PORT: runs a server on loopback, with its data in FOLDER. Its
# clusters are in the variable CLUSTERS, and more of its configuration in MORE. The user `agent` has a password.
set -e
mkdir -p "$1"; cd "$1"
http=$2 tcp=$3
cat > config.xml <<END
<yandex>
  <logger><level>warning</level><log>$PWD/log</log></logger>
  <listen_host>127.0.0.1</listen_host><http_port>$http</http_port><tcp_port>$tcp</tcp_port>
  <path>$PWD/</path><mark_cache_size>5368709120</mark_cache_size><users_config>users.xml</users_config>
  <remote_servers>$CLUSTERS</remote_servers>$MORE
</yandex>
END
user() { echo "<$1><password>$2</password><profile>$3</profile><quota>default</quota><networks><ip>127.0.0.1</ip></networks></$1>"; }
cat > users.xml <<END
<yandex>
  <profiles><default/><insert><allow_ddl>0</allow_ddl></insert><read><readonly>1</readonly></read></profiles>
  <quotas><default/></quotas>
  <users>$(user default '' default) $(user agent 's3cr:t' insert) $(user reader '' read)</users>
</yandex>
END
exec clickhouse-server --config-file="$PWD/config.xml"
