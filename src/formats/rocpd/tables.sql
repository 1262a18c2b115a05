-- The tables of one process in rocpd's schema 3. `$` stands for their suffix, and `@` for the process's GUID.

CREATE TABLE rocpd_metadata$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, tag TEXT NOT NULL, value TEXT NOT NULL
);

CREATE TABLE rocpd_string$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    string TEXT NOT NULL UNIQUE ON CONFLICT ABORT
);

CREATE TABLE rocpd_info_node$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL, hash BIGINT NOT NULL UNIQUE,
    machine_id TEXT NOT NULL UNIQUE, system_name TEXT, hostname TEXT, release TEXT, version TEXT,
    hardware_name TEXT, domain_name TEXT
);

CREATE TABLE rocpd_info_process$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    ppid INTEGER, pid INTEGER NOT NULL, init BIGINT, fini BIGINT, start BIGINT, end BIGINT, command TEXT,
    environment JSONB DEFAULT "{}" NOT NULL, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_thread$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    ppid INTEGER,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER NOT NULL, name TEXT, start BIGINT, end BIGINT, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_agent$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    type TEXT CHECK ("type" IN ('CPU', 'GPU')), absolute_index INTEGER, logical_index INTEGER,
    type_index INTEGER, uuid INTEGER, name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT,
    user_name TEXT, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_queue$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    name TEXT, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_stream$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    name TEXT, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_pmc$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    target_arch TEXT CHECK ("target_arch" IN ('CPU', 'GPU')), event_code INT, instance_id INTEGER,
    name TEXT NOT NULL, symbol TEXT NOT NULL, description TEXT, long_description TEXT DEFAULT "", component TEXT,
    units TEXT DEFAULT "", value_type TEXT CHECK ("value_type" IN ('ABS', 'ACCUM', 'RELATIVE')), block TEXT,
    expression TEXT, is_constant INTEGER, is_derived INTEGER, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_code_object$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    uri TEXT, load_base BIGINT, load_size BIGINT, load_delta BIGINT,
    storage_type TEXT CHECK ("storage_type" IN ('FILE', 'MEMORY')), extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_info_kernel_symbol$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    code_object_id INTEGER NOT NULL REFERENCES rocpd_info_code_object$ (id) ON UPDATE CASCADE,
    kernel_name TEXT, display_name TEXT, kernel_object INTEGER, kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER, group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_track$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$ (id) ON UPDATE CASCADE,
    name_id INTEGER REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_event$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    category_id INTEGER REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    stack_id INTEGER, parent_stack_id INTEGER, correlation_id INTEGER, call_stack JSONB DEFAULT "{}" NOT NULL,
    line_info JSONB DEFAULT "{}" NOT NULL, extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_arg$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    event_id INTEGER NOT NULL REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    position INTEGER NOT NULL, type TEXT NOT NULL, name TEXT NOT NULL, value TEXT,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_pmc_event$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    pmc_id INTEGER NOT NULL REFERENCES rocpd_info_pmc$ (id) ON UPDATE CASCADE,
    value REAL DEFAULT 0.0, extdata JSONB DEFAULT "{}"
);

CREATE TABLE rocpd_region$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER NOT NULL REFERENCES rocpd_info_thread$ (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL, end BIGINT NOT NULL,
    name_id INTEGER NOT NULL REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_sample$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    track_id INTEGER NOT NULL REFERENCES rocpd_track$ (id) ON UPDATE CASCADE,
    timestamp BIGINT NOT NULL,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_kernel_dispatch$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$ (id) ON UPDATE CASCADE,
    agent_id INTEGER NOT NULL REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    kernel_id INTEGER NOT NULL REFERENCES rocpd_info_kernel_symbol$ (id) ON UPDATE CASCADE,
    dispatch_id INTEGER NOT NULL,
    queue_id INTEGER NOT NULL REFERENCES rocpd_info_queue$ (id) ON UPDATE CASCADE,
    stream_id INTEGER NOT NULL REFERENCES rocpd_info_stream$ (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL, end BIGINT NOT NULL, private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER NOT NULL, workgroup_size_y INTEGER NOT NULL, workgroup_size_z INTEGER NOT NULL,
    grid_size_x INTEGER NOT NULL, grid_size_y INTEGER NOT NULL, grid_size_z INTEGER NOT NULL,
    region_name_id INTEGER REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_memory_copy$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$ (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL, end BIGINT NOT NULL,
    name_id INTEGER NOT NULL REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    dst_agent_id INTEGER REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    dst_address INTEGER,
    src_agent_id INTEGER REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    src_address INTEGER, size INTEGER NOT NULL,
    queue_id INTEGER REFERENCES rocpd_info_queue$ (id) ON UPDATE CASCADE,
    stream_id INTEGER REFERENCES rocpd_info_stream$ (id) ON UPDATE CASCADE,
    region_name_id INTEGER REFERENCES rocpd_string$ (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);

CREATE TABLE rocpd_memory_allocate$ (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT DEFAULT "@" NOT NULL,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$ (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$ (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$ (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$ (id) ON UPDATE CASCADE,
    type TEXT CHECK ("type" IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')),
    level TEXT CHECK ("level" IN ('REAL', 'VIRTUAL', 'SCRATCH')), start BIGINT NOT NULL, end BIGINT NOT NULL,
    address INTEGER, size INTEGER NOT NULL,
    queue_id INTEGER REFERENCES rocpd_info_queue$ (id) ON UPDATE CASCADE,
    stream_id INTEGER REFERENCES rocpd_info_stream$ (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$ (id) ON UPDATE CASCADE,
    extdata JSONB DEFAULT "{}" NOT NULL
);
