"""How large an input may be. Each limit is well above real use."""

MAX_CLASSES = 1_000_000
MAX_LABEL_CHARACTERS = 1_000
MAX_LINE_BYTES = 2**20  # of a delimited table or JSON Lines; the csv module limits a cell to 131,072 characters
MAX_TABLE_BYTES = 8 * 2**30
MAX_TABLE_ROWS = 200_000_000  # or values of a JSON file, or cells of a sheet
MAX_ROWS_A_BYTE = 10  # of a packed table's file
MIN_TABLE_ROWS, MIN_UNPACKED_TABLE_BYTES = 2**22, 2**26  # what is allowed however small the file is
MAX_DESCRIPTION_BYTES = 2**27  # a class list, or a description of shards
MAX_SHARDS = 100_000
MAX_SAMPLES = 2**31 - 1
MAX_MEMBER_BYTES = 2**29  # an image or a record, unpacked; 150 million raw pixels fit
MAX_PACKING_RATIO = 200  # for what is larger than that
MAX_MEMBERS = 5_000_000  # of an archive, or samples of a shard
MIN_MEMBERS, MIN_PACKED_MEMBER_BYTES = 50_000, 32  # more members than the first must average the second, packed
MAX_FOLDER_DEPTH = 100
MAX_LINKS_TO_A_FOLDER = 1_000  # within one class
MAX_COMPARED_IMAGES = 250_000  # that are searched for look-alikes, which takes a decoding of each
MAX_REMEMBERED_IMAGES = 5_000_000  # that a model file knows by their bytes
MAX_REMEMBERED_BYTES = (
    60_000_000  # of their hashes, looks and groups. As text, those must fit safetensors' 100 MB header
)
