action: retire
reason: The lamp's case covers it
old: 96609ebe9a3828b26572df3fe0679bd9
case: refund-for-a-bell
at: '2027-01-02T16:23:21Z'
