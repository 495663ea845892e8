"""Where each data file is published, and the sha256 of its plain (not compressed) bytes."""

_SHA256 = """
161a59b5c3b4f4b404584323f181607b2acbe620eb134dc720760dc3f38f5cec sarcos/sarcos_inv_test.mat
030c9ca0a73d6264aa1eeac49aba1d760a1b5692cd3124667e74a7a2b7751bc5 school/school_1_indexes.mat
63d3a076a4cdd3de81825d3cf0c030b93bdc60e912eaed4763ee224efab163f8 school/school_2_indexes.mat
f7f68e3adb50db8094e230c2b83d548790379cd93ad98fadb35ff2999762dbe6 school/school_3_indexes.mat
02643928224056a61e25dec8d4841dba5195ed9affdc76fdc697854a2506d142 school/school_4_indexes.mat
6ed00a453d582dce4397f6f49120cff803c22f53cfb2dd63a3826c359c24bcdf school/school_5_indexes.mat
ca853babe5b7f0f5812e7f4261f8b5e5728f1b3b06711e56a76b27b7f959f379 school/school_6_indexes.mat
b72105509c70f94f48c7c8b0e1359c6c0ea630c7ac588337b412f946ede62283 school/school_7_indexes.mat
8ad60073b135220f1a6f49fdd79b4430b6a0c8ce9925a22dcc5a09141f5b1c04 school/school_8_indexes.mat
0de74247d93c413b690ebb65e2e7beb1c55f05b2a2d5db46469e673a552cccf2 school/school_9_indexes.mat
b408742eab66cd124563493057b080fd39e5075f48b4c391c53e5f6a1a4c8df1 school/school_10_indexes.mat
973f1ca99d0d41a838ec6ae86001a48e7b69391eb74646b9e4fc54f62866a146 school/school_b.mat
42e4d7e63f429e396de0db87b814f8c6a4b4948d34c94524725b0fe2944a0ff4 sentiment/processed_acl/books/negative.review
d27a35a59e99b2c2d56731cad8d63870f8a3b9063a70bf8c18862e0a107cdd02 sentiment/processed_acl/books/positive.review
9f0c977cf863f361f1f9961dc9e8c2b88630902da3eb5fd880146445144c355d sentiment/processed_acl/dvd/negative.review
7e3a2655f9afd141bba569d0df6a4444f6bfa3c28daf243f21125c757940b563 sentiment/processed_acl/dvd/positive.review
497d95c1ce079d2db672f9d2efa9cc02ba4ebd2a525f7b2495233305def11616 sentiment/processed_acl/electronics/negative.review
38d0ee5fd4147cfaff427b7f8c1ea9aacbb1fd383d51676288b7af5947fe039f sentiment/processed_acl/electronics/positive.review
674510d22f8f0b27790d323ef8633408777e92c122e801ee4ba02bb001d1d798 sentiment/processed_acl/kitchen/negative.review
30fd84894433ee9dd7f7aa3da6f858811104e364528719be2d77372295c7d3b3 sentiment/processed_acl/kitchen/positive.review
535363d0b7bc34246b1f8731719540f526b6807b12dda5d430d011d160bc7882 letters/letter.data
dedd5ed0e7d6f37b04234795bb5e23a87c1f6f769a4f1a5bf32881dde2b44ce6 uci_pcg/Concrete_Data.csv
508d9f45f508db4bcb3d779a5593aec47ba46aab72e1237d014b8379008e6349 uci_pcg/Credit_Data.csv
1f46c68b75da036bae3713e30c31cb7b88fe1a89b3e35014b3e17ed211750deb uci_pcg/EEG_Data.csv
b3a11f87c528f53133fe197b718eabb8c4eaf57aea69e3d861c5d8e75edb65d7 uci_pcg/PowerPlant_Data.csv
8806bd7dad893648b0bb12695d2d247528617ea0b94ff590c966dd539f06ebec uci_pcg/Protein_Data.csv
04493ac6fa5d2b765421037b5443f86b2f036c87aa41f2fdbb60638639a2bdda uci_pcg/Spam_Data.csv
2163ab20a80e33a8b65593c48cf283c540599dcb291105e63fa4af2ce24c2bea landmine/LandmineData.mat
f2c7d5025dec4e92e7feae367a5f7ccf58789a10ac6b54bdf15976c599f9dd39 parkinsons/parkinsons_updrs.data
ac09ef5312f2b8864abad54908eb920692b22a75fcad93bea2860fd72c38016e jura/prediction.dat
c86380abc391c731fafd0ba778eaacda4bfeaa72b71d5723821acc6d9a13d3b2 jura/validation.dat
"""  # noqa: E501

# For each local folder, the GitHub repository, commit and folder that hold its files.
_SOURCES = {
    "sarcos": "Kaixhin/SARCOS/bd4800d952ec1a9153cdc84a325ac796f140265e",
    "school": "tjanez/PyMTL/97dfc15be3769240f2099d036ce2b55b30a56f5f/data/school",
    "sentiment": "RyosukeOzaki/Logistic-Regression/9ec5348a0cd608863ef3bf9ee5d1c4c57baf81c8",
    "letters": (
        "Ayush-Soni/OCR-Convolutional-Neural-Network/84e6016528987d4b981508dccf171117fe33f2b4"
        "/data_set"
    ),
    "landmine": (
        "daizhongxiang/Federated_Bayesian_Optimization/30a4548606f2ae9bc62c6bf0eb4110177aa3876a"
    ),
    "parkinsons": (
        "behnazrzf/Parkinson-s_Telemonitoring/f603774b38bfc967f20b4752bec4b6f872917d98/data"
    ),
    "jura": "tranbahien/sgp-bae/af282ac4638c1a45926e775311e09ebd662d050f/data/jura",
    "uci_pcg": (
        "mauriziofilippone/preconditioned_GPs/d7bc09b6804ef002cc3fc6bbf936517578d7436e/datasets"
    ),
}

UCI_REGRESSION = ("Concrete", "PowerPlant", "Protein")
UCI_CLASSIFICATION = ("Spam", "EEG", "Credit")


def _url(name: str) -> str:
    folder, path = name.split("/", 1)
    if folder == "uci_pcg":
        path = f"{'reg' if path.startswith(UCI_REGRESSION) else 'class'}Datasets/{path}"
    return f"https://raw.githubusercontent.com/{_SOURCES[folder]}/{path}"


FILES = {
    name: (_url(name), sha256) for sha256, name in map(str.split, _SHA256.strip().splitlines())
}
