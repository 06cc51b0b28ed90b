# shellcheck shell=bash
# Installs the pinned tools under $tools and links them into $tools/bin. Sourced by infra/run.

: "${tools:?}" "${root:?}"

demo_packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 postgresql=18.6
  minio-server=2025.01.20 openssl=3 just=1.48.1)
demo_programs=(etcd etcdctl kube-apiserver kube-controller-manager kubectl initdb postgres psql
  minio openssl just)
test_packages=(gitea=1.25.5 shellcheck=0.11.0 cargo-nextest=0.9.132 lua=5.1.5
  lua-language-server=3.17.1 actionlint=1.7.12)
test_programs=(gitea shellcheck cargo-nextest lua lua-language-server actionlint)
rclone_version=1.73.3
helm_version=4.2.0
kubelet_package=kubernetes-node=1.34.3
# conda-forge has none of these. They are as the machine's release of Debian has them.
runtime_packages=(containerd runc containernetworking-plugins busybox-static)
go_version=1.26.3
python_package=python=3.13
java_version=17
maven_version=3.9
copy_jars=org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies

# at_least HAVE WANT
at_least() { [[ -n $1 && $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

# version_of COMMAND...: the first x.y or x.y.z that it prints, or nothing.
version_of() { "$@" 2>/dev/null | grep -Eo '[0-9]+\.[0-9]+(\.[0-9]+)?' | head -n 1 || true; }

# link_tool NAME TARGET. A running stack may be using the link, so it is replaced in one step.
link_tool() {
  [[ $(readlink "$tools/bin/$1") == "$2" ]] && return
  ln -sfn "$2" "$tools/bin/.$1"
  mv -T "$tools/bin/.$1" "$tools/bin/$1"
}

# logged COMMAND...: shows the output only if the command fails.
logged() {
  "$@" >"$tools/install.log" 2>&1 && return
  tail -n 30 "$tools/install.log" >&2
  fail 1 "the install failed; run the same command to try again (log: $tools/install.log)"
}

# conda_set NAME PACKAGE...
conda_set() {
  local prefix=$tools/$1
  shift
  # Written last, so an interrupted install starts over. It holds the path because conda's
  # programs do too: a cache that was moved must be installed again.
  local stamp="$prefix $*"
  [[ $(cat "$prefix/.complete" 2>/dev/null) == "$stamp" ]] && return
  say "installing $* from conda-forge"
  rm -f "$prefix/.complete"
  rm -rf "$prefix"
  logged micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  printf '%s\n' "$stamp" >"$prefix/.complete"
}

# link_set NAME PROGRAM...
link_set() {
  local set=$1 program
  shift
  for program; do link_tool "$program" "$tools/$set/bin/$program"; done
}

# go_tool NAME exactly|at-least|unasked: the program from PATH if its version fits, else built from
# infra/tools/NAME/go.mod, which holds the pin. The last is for one that cannot be run to find out.
go_tool() {
  local name=$1 rule=$2 module=$root/infra/tools/$1 package want
  package=$(awk '$1 == "tool" { print $2 }' "$module/go.mod")
  want=$(awk -v package="$package/" \
    '$2 ~ /^v[0-9]/ && index(package, $1 "/") == 1 { print substr($2, 2) }' "$module/go.mod")

  local built=$tools/built/$want/$name candidate have
  for candidate in "$built" "$tools/bin/$name" "$(command -v "$name" || true)"; do
    [[ -x $candidate ]] || continue
    if [[ $rule != unasked ]]; then
      have=$(version_of "$candidate" --version)
    elif [[ $candidate == "$built" || $candidate == "${PURSER_PREBUILT:-}/bin/$name" ]]; then
      have=$want
    else
      continue
    fi
    if [[ $have == "$want" ]] || { [[ $rule == at-least ]] && at_least "$have" "$want"; }; then
      link_tool "$name" "$(readlink -f "$candidate")"
      return
    fi
  done

  local go=(go)
  if ! at_least "$(GOTOOLCHAIN=local version_of go version)" "$go_version"; then
    conda_set go "go-nocgo=$go_version"
    go=(env -u GOROOT "$tools/go/bin/go")
  fi
  mkdir -p "$(dirname "$built")"
  say "building $name $want (one to three minutes, once)"
  # The Lambda emulator asks for a newer Go than conda-forge has, which Go then fetches.
  CGO_ENABLED=0 GOTOOLCHAIN=auto GOWORK=off \
    logged "${go[@]}" build -C "$module" -buildvcs=false -o "$built.partial" "$package"
  mv "$built.partial" "$built"
  link_tool "$name" "$built"
}

# java_property NAME: as the java on PATH has it, or nothing.
java_property() {
  java -XshowSettings:properties -version 2>&1 | sed -n "s/^ *$1 = //p" || true
}

# Links java: the one on PATH if it fits, else conda-forge's. Puts Kafka's jars into $tools/kafka/libs.
install_kafka() {
  local prefix=$tools/kafka pom=$root/infra/tools/kafka/pom.xml java_home stamp
  if at_least "$(java_property java.specification.version)" "$java_version"; then
    # Not the program on PATH itself, which may be a shim that needs the user's environment.
    java_home=$(java_property java.home)
  else
    conda_set java "openjdk=$java_version"
    java_home=$tools/java/lib/jvm
  fi
  link_tool java "$java_home/bin/java"

  stamp=$(cksum <"$pom")
  [[ $(cat "$prefix/.complete" 2>/dev/null) == "$stamp" ]] && return
  local mvn=mvn
  if ! at_least "$(JAVA_HOME=$java_home version_of mvn --batch-mode --version)" 3.6.3; then
    conda_set maven "maven=$maven_version"
    mvn=$tools/maven/bin/mvn
  fi
  say "fetching Apache Kafka with Maven"
  rm -rf "$prefix"
  # A repository of its own, as Java looks for the home in the password file and not in HOME.
  JAVA_HOME=$java_home MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" \
    logged "$mvn" --batch-mode --strict-checksums --file "$pom" "$copy_jars" \
    "-Dmaven.repo.local=$prefix/repository" "-DoutputDirectory=$prefix/libs"
  rm -rf "$prefix/repository"
  printf '%s\n' "$stamp" >"$prefix/.complete"
}

# The programs in infra/tools/requirements.txt, in a Python of their own.
install_python() {
  local list=$root/infra/tools/requirements.txt
  conda_set python "$python_package" pip
  if ! cmp --silent "$list" "$tools/python/.requirements"; then
    say "installing $(xargs <"$list") from PyPI"
    logged "$tools/python/bin/python" -m pip install --no-compile --requirement "$list"
    cp "$list" "$tools/python/.requirements"
  fi
  link_set python cfn-lint mypy ruff
}

# why_no_real_node: prints what keeps this machine from running kubelet and containerd, if anything.
why_no_real_node() {
  local memory program
  memory=/sys/fs/cgroup/memory$(awk -F : '$2 == "memory" { print $3 }' /proc/self/cgroup)
  if [[ ${PURSER_REAL_NODE:-} == off ]]; then echo "PURSER_REAL_NODE is off" && return; fi
  if ((EUID != 0)); then echo "it needs root" && return; fi
  if [[ $(uname -m) != x86_64 ]]; then echo "it needs x86-64" && return; fi
  for program in apt-get dpkg-deb hostname ip ldd mount tar unshare; do
    if ! PATH=$PATH:/usr/sbin:/sbin has "$program"; then echo "it needs $program" && return; fi
  done
  if [[ ! -w $memory/memory.limit_in_bytes ]]; then
    echo "it needs writable cgroups of version 1" && return
  fi
  PATH=$PATH:/usr/sbin:/sbin unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc \
    ip link add probe type bridge 2>/dev/null || echo "this machine allows no new namespaces, or no bridge"
}

# Unpacked and not installed, with package lists of its own, so that the machine stays as it is.
install_runtime() {
  local prefix=$tools/runtime file program
  local stamp="$prefix ${runtime_packages[*]}"
  [[ $(cat "$prefix/.complete" 2>/dev/null) == "$stamp" ]] && return
  say "unpacking ${runtime_packages[*]} from Debian's packages"
  rm -rf "$prefix"
  mkdir -p "$prefix"/{apt/lists/partial,bin}
  local apt=(apt-get -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt")
  logged "${apt[@]}" update
  logged env --chdir "$prefix/apt" "${apt[@]}" download "${runtime_packages[@]}"
  for file in "$prefix"/apt/*.deb; do logged dpkg-deb --extract "$file" "$prefix/root"; done
  rm -rf "$prefix/apt"
  for program in busybox containerd containerd-shim-runc-v2 ctr runc; do
    file=$(find "$prefix/root" -path "*bin/$program" -print -quit)
    ln -s "${file:?the packages hold no $program}" "$prefix/bin/$program"
  done
  ln -s root/usr/lib/cni "$prefix/cni"
  printf '%s\n' "$stamp" >"$prefix/.complete"
}

# install_tools demo|up|test|bench. The last two include up, and that includes demo.
install_tools() {
  mkdir -p "$tools/bin"
  {
    flock --nonblock 9 || { say "waiting for another install into $tools" && flock 9; }
    conda_set demo "${demo_packages[@]}"
    link_set demo "${demo_programs[@]}"
    go_tool kopia exactly
    go_tool nats-server at-least
    if [[ $1 != demo ]]; then
      go_tool nats at-least
      conda_set rclone "rclone=$rclone_version"
      link_set rclone rclone
      conda_set helm "kubernetes-helm=$helm_version"
      link_set helm helm
    fi
    if [[ $1 == test || $1 == bench ]]; then go_tool kubeconform exactly; fi
    # It takes any flag, --version too, as a call to listen on every interface.
    if [[ $1 == test || $1 == bench ]]; then go_tool aws-lambda-rie unasked; fi
    if [[ $1 == test || $1 == bench ]]; then install_kafka; fi
    if [[ $1 == test ]]; then
      conda_set test "${test_packages[@]}"
      link_set test "${test_programs[@]}"
      # conda-forge's Prometheus lacks it. The tag leaves out the clouds' SDKs.
      GOFLAGS="${GOFLAGS:-} -tags=remove_all_sd" go_tool promtool unasked
      install_python
      if [[ -z $PURSER_WHY_NO_REAL_NODE ]]; then
        conda_set kubelet "$kubelet_package"
        link_set kubelet kubelet
        link_set demo kube-scheduler
        install_runtime
      fi
    fi
  } 9>"$tools/.lock"
}
