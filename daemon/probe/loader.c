#include "loader.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct census {
    const char *prefix;
    char *first;
    size_t count;
};

static int count_file(struct dl_phdr_info *file, size_t size, void *data) {
    (void)size;
    struct census *census = data;
    const char *slash = strrchr(file->dlpi_name, '/');
    const char *name = slash ? slash + 1 : file->dlpi_name;
    if (!strncmp(name, census->prefix, strlen(census->prefix)) && !census->count++ && census->first)
        snprintf(census->first, PATH_MAX, "%s", file->dlpi_name);
    return 0;
}

size_t loader_count(const char *prefix, char first[PATH_MAX]) {
    struct census census = {prefix, first, 0};
    dl_iterate_phdr(count_file, &census);
    return census.count;
}

struct page {
    uintptr_t address, start, bytes;
    int protection;
};

static int find_protection(struct dl_phdr_info *file, size_t size, void *data) {
    (void)size;
    struct page *page = data;
    bool is_sealed = false;
    for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++) {
        uintptr_t start = file->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_LOAD && start <= page->address && page->address < end)
            page->protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) |
                               (part->p_flags & PF_X ? PROT_EXEC : 0);
        /* The loader seals every page of this part but a last one that it only partly fills. */
        if (part->p_type == PT_GNU_RELRO)
            is_sealed = (start & -page->bytes) <= page->start && page->start < (end & -page->bytes);
    }
    if (is_sealed)
        page->protection &= ~PROT_WRITE;
    return page->protection;
}

/* The word's file must be neither half relocated nor being unloaded. */
static bool overwrite(uint64_t *word, uint64_t value) {
    uintptr_t bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    struct page page = {(uintptr_t)word, (uintptr_t)word & -bytes, bytes, 0};
    if (page.address % sizeof *word || !dl_iterate_phdr(find_protection, &page))
        return false;
    bool is_sealed = !(page.protection & PROT_WRITE);
    if (is_sealed && mprotect((void *)page.start, bytes, page.protection | PROT_WRITE))
        return false;
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    if (is_sealed)
        mprotect((void *)page.start, bytes, page.protection);
    return true;
}

static Elf64_Dyn *entry_of(Elf64_Dyn *dynamic, int64_t tag) {
    for (; dynamic && dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag == tag)
            return dynamic;
    return NULL;
}

bool loader_hide(void *library) {
    struct link_map *file;
    if (dlinfo(library, RTLD_DI_LINKMAP, &file))
        return false;
    /* The entry is an offset into a string table, so this drops the name's first letter. */
    Elf64_Dyn *soname = entry_of(file->l_ld, DT_SONAME);
    return !soname || overwrite(&soname->d_un.d_val, soname->d_un.d_val + 1);
}

struct imports {
    struct redirection *wanted;
    size_t wanted_count;
    bool is_complete;
};

/* The loader has made these addresses absolute, except in a table that it cannot write to. */
static void *table_of(const struct dl_phdr_info *file, Elf64_Dyn *dynamic, int64_t tag) {
    const Elf64_Dyn *entry = entry_of(dynamic, tag);
    if (!entry)
        return NULL;
    uintptr_t address = entry->d_un.d_ptr;
    return (void *)(address < file->dlpi_addr ? file->dlpi_addr + address : address);
}

/* A slot that is not bound yet will get the replacement from the edited symbol. */
static void redirect_import(struct imports *imports, const char *name, void *slot) {
    for (size_t i = 0; i < imports->wanted_count; i++) {
        struct redirection *wanted = &imports->wanted[i];
        if (*name != *wanted->name || !wanted->original || strcmp(name, wanted->name))
            continue;
        wanted->is_imported = true;
        uint64_t bound;
        memcpy(&bound, slot, sizeof bound);
        if (bound == (uintptr_t)wanted->original)
            imports->is_complete &= overwrite(slot, (uintptr_t)wanted->replacement);
    }
}

/* No file is unloaded during this call. Opening one to hold it could run its constructors early. */
static int redirect_imports(struct dl_phdr_info *file, size_t size, void *imports) {
    (void)size;
    Elf64_Dyn *dynamic = NULL;
    for (size_t i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == PT_DYNAMIC)
            dynamic = (Elf64_Dyn *)(file->dlpi_addr + file->dlpi_phdr[i].p_vaddr);
    const Elf64_Sym *symbols = table_of(file, dynamic, DT_SYMTAB);
    const char *names = table_of(file, dynamic, DT_STRTAB);
    static const int64_t TABLES[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (size_t table = 0; symbols && names && table < 2; table++) {
        const Elf64_Rela *relocations = table_of(file, dynamic, TABLES[table][0]);
        const Elf64_Dyn *bytes = entry_of(dynamic, TABLES[table][1]);
        size_t count = relocations && bytes ? bytes->d_un.d_val / sizeof *relocations : 0;
        for (size_t i = 0; i < count; i++) {
            const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
            if (symbol->st_name && symbol->st_shndx == SHN_UNDEF)
                redirect_import(imports, names + symbol->st_name,
                                (void *)(file->dlpi_addr + relocations[i].r_offset));
        }
    }
    return 0;
}

static bool redirect_symbol(const struct redirection *redirection) {
    Dl_info place;
    Elf64_Sym *symbol = NULL;
    if (!dladdr1(redirection->original, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
        strcmp(place.dli_sname, redirection->name))
        return false;
    uintptr_t distance = (uintptr_t)redirection->replacement - (uintptr_t)redirection->original;
    return overwrite(&symbol->st_value, symbol->st_value + distance);
}

bool loader_redirect(void *library, struct redirection *each, size_t count) {
    struct imports imports = {.wanted = each, .wanted_count = count, .is_complete = true};
    for (size_t i = 0; i < count; i++)
        each[i].original = dlsym(library, each[i].name);
    for (size_t i = 0; i < count; i++)
        imports.is_complete &= !each[i].original || redirect_symbol(&each[i]);
    /* This waits for another thread's dlopen. Any later one binds to the edited symbols. */
    (void)dlsym(library, each->name);
    dl_iterate_phdr(redirect_imports, &imports);
    return imports.is_complete;
}
