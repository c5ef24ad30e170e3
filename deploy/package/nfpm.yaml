# Paths are relative to the tree that dist.sh lays out, which is also the tarball.
name: heddle
version: ${VERSION}
arch: ${GOARCH}
section: admin
maintainer: The Heddle maintainers
description: A YARN-style resource manager in one binary
depends: [bash]
suggests: [runc]
contents:
  - { src: bin/heddle, dst: /usr/bin/heddle }
  - { src: configs/rm.yaml, dst: /etc/heddle/rm.yaml, type: config|noreplace }
  - { src: configs/nm.yaml, dst: /etc/heddle/nm.yaml, type: config|noreplace }
  - { src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/ }
  - { src: man/*.1.gz, dst: /usr/share/man/man1/ }
  - { src: completions/heddle.bash, dst: /usr/share/bash-completion/completions/heddle }
  - { src: completions/heddle.fish, dst: /usr/share/fish/vendor_completions.d/heddle.fish }
  - { src: completions/heddle.zsh, dst: /usr/share/zsh/vendor-completions/_heddle, packager: deb }
  - { src: completions/heddle.zsh, dst: /usr/share/zsh/site-functions/_heddle, packager: rpm }
  - { src: "*.md", dst: /usr/share/doc/heddle/ }
  - { src: docs, dst: /usr/share/doc/heddle/docs, type: tree }
  - { src: configs, dst: /usr/share/doc/heddle/configs, type: tree }
  - { src: deploy, dst: /usr/share/doc/heddle/deploy, type: tree }
scripts:
  postinstall: ../../deploy/package/postinstall.sh
  preremove: ../../deploy/package/preremove.sh
