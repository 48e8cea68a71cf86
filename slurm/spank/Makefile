# Builds the SPANK plugin against this machine's Slurm. Repeat it for each new release of Slurm.
#   make [SLURM_PREFIX=/opt/slurm]
#   make install [LIBDIR=...] [PLUGSTACK=...] [HOOK=...] [DESTDIR=...]
SLURM_PREFIX ?= $(or $(patsubst %/bin/sbatch,%,$(realpath $(shell command -v sbatch))),/usr)
LIBDIR ?= /usr/local/lib/slurm
# With PLUGSTACK= the line is only printed.
PLUGSTACK ?= $(dir $(firstword $(SLURM_CONF) $(wildcard $(SLURM_PREFIX)/etc/slurm.conf) /etc/slurm/))plugstack.conf
# That of the installation which holds this folder. A version's own would go when it is pruned.
OWN_BIN := $(abspath ../../../../$(if $(wildcard ../../../../.installed),../../)bin)
HOOK ?= $(firstword $(wildcard $(OWN_BIN)/dynapower-hook) /opt/dynapower/bin/dynapower-hook)
PLUGIN ?= spank_dynapower.so

FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Wformat=2 -Wno-unused-parameter \
	-fstack-protector-strong -fPIC -shared -Wl,-z,relro -Wl,--version-script=exports.map
LINE = optional $(LIBDIR)/spank_dynapower.so hook=$(HOOK)
STACK = $(DESTDIR)$(PLUGSTACK)

.PHONY: all install clean

# Always afresh: a newer Slurm's headers can have older dates than the last build.
all:
	@test -f '$(SLURM_PREFIX)/include/slurm/spank.h' || { \
		echo '$(SLURM_PREFIX)/include/slurm/spank.h is missing. Install libslurm-dev or slurm-devel,' \
			"or name Slurm's folder: make SLURM_PREFIX=/opt/slurm" >&2; exit 1; }
	$(CC) $(FLAGS) -I'$(SLURM_PREFIX)/include' $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o '$(PLUGIN)' *.c

# A rename leaves running steps their old file. The line goes first, ahead of any for Pyxis.
install: all
	install -D -m 644 '$(PLUGIN)' '$(DESTDIR)$(LIBDIR)/spank_dynapower.so.new'
	mv -f '$(DESTDIR)$(LIBDIR)/spank_dynapower.so.new' '$(DESTDIR)$(LIBDIR)/spank_dynapower.so'
	@set -e; if [ -z '$(PLUGSTACK)' ] || [ ! -d '$(dir $(STACK))' ]; then \
		echo 'Add this line to plugstack.conf: $(LINE)'; \
	elif grep -RHsE '^[[:space:]]*(optional|required)[[:space:]]+[^#[:space:]]*dynapower\.so' \
		'$(STACK)' '$(STACK).d' | grep .; then \
		echo 'That line is left as it is.'; \
	else \
		rest=$$(if [ -e '$(STACK)' ]; then cat '$(STACK)'; fi); umask 022; \
		printf '%s\n' '$(LINE)' $${rest:+"$$rest"} > '$(STACK)'; \
		echo 'Added to $(STACK): $(LINE)'; \
	fi

clean:
	rm -f '$(PLUGIN)'
