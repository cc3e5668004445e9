"""The names that the C library's common locales give the months in a log's dates."""

# ruff: noqa: RUF001

# Croatian's lip, srp and lis are left to Polish and Czech, where each is one month later.
_NAMES = (
    "jan janv jän ene gen xan urt tammi jaan saus sty led sij ian oca яну јан янв січ ιαν"
    " ינו ينا ม.ค जन॰ january",
    "feb febr fév févr fev ots helmi veebr vas lut úno velj şub фев феб лют φεβ"
    " פבר فبر ก.พ फ़र॰ february",
    "mar mars mär mrz mrt març márc märts maalis kov bře ožu mac мар бер μαρ μάρ"
    " מרץ مار มี.ค मार्च march",
    "apr april ápr avr avril abr api huhti bal kwi dub tra nis апр кві απρ אפר أبر เม.ย अप्रैल",
    "may mai maí maj máj mag maig mei touko geg kvě svi май мај мая тра μαΐ μάι מאי ماي พ.ค मई",
    "jun juni jún jūn juin juny juuni giu xuñ iun eka kesä birž cze čen čer haz юни јун июн чер"
    " ιουν ιούν יונ يون มิ.ย जून june",
    "jul juli júl jūl juil jui juuli lug xul iul uzt heinä liep lip čec čvc tem юли јул июл лип"
    " ιουλ ιούλ יול يول ก.ค जुल॰ july",
    "aug ágú août aoû ag ago agu avg abu ogos elo rugp sie srp kol ağu авг сер αυγ αύγ"
    " אוג أغس ส.ค अग॰ august",
    "sep sept set szept ira syys rugs wrz zář ruj eyl сеп сен вер σεπ ספט سبت ก.ย सित॰ september",
    "oct okt ott out urr loka spal paź říj eki окт жов οκτ אוק أكت ต.ค अक्तू॰ october",
    "nov nóv aza marras lapkr lis stu kas ное нов ноя лис νοε νοέ נוב نوف พ.ย नव॰ november",
    "dec dez déc des dets dic dis abe joulu gruod gru pro ara дек дец гру δεκ"
    " דצמ ديس ธ.ค दिस॰ december",
)
_NUMBERS = {name: number for number, names in enumerate(_NAMES, 1) for name in names.split()}

# Catalan puts "de" first, Vietnamese "Thg" before a number, and East Asia a sign after one.
MONTH = (
    r"(?:de |d’|[Tt]hg (?=[0-9]))?"
    r"(?P<month>[^\s\d\[\]:,.]{2,9}(?:\.[ก-ฮ])?|[ก-ฮ]\.[ก-ฮ]"
    r"|(?<=hg )[0-9]{1,2}|[0-9]{1,2}(?=[月월]))"
    r"[.月월]?"
)


def month_number(name: str) -> int:
    """Zero if it is no month."""
    return int(name) if name.isdecimal() else _NUMBERS.get(name.lower(), 0)
